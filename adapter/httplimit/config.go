package httplimit

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/compose"
)

// Config describes the middleware that [New] builds. It needs exactly one of
// Limiter and Decide.
type Config struct {
	// Limiter is charged 1 for each request. Build it with [weir.MapKey], and
	// add [weir.AllKeyed], [weir.Select], [weir.MapCostKeyed] and
	// [weir.WithName] for several limits, tiers, costs and names. The headers
	// list each limit that applies to the request, as it is configured now.
	Limiter weir.Keyed[*http.Request]
	// Decide evaluates a request, and acquires its cost if it passes. It is for
	// a decision that can fail, such as a remote limiter's.
	Decide func(*http.Request) (weir.Decision, error)

	// Skip, if set, exempts a request for which it returns true: that gets no
	// decision, no headers and no call of Observe.
	Skip func(*http.Request) bool

	// Name identifies a limit that has no name of its own in the RateLimit
	// headers. It must be printable ASCII. Empty means "default".
	Name string
	// Rate, if set, is sent in RateLimit-Policy for a limit that does not report
	// its own: Decide, or a limiter from outside this module. It limits nothing.
	Rate weir.Rate
	// XRateLimit adds the older headers X-RateLimit-Limit, which is the quota;
	// X-RateLimit-Remaining; and X-RateLimit-Reset, the Unix time when the whole
	// quota is available again. Of several limits they describe the one that
	// rejected, or else the one with the least remaining. With Decide it needs Rate.
	XRateLimit bool

	// Refuse, if set, writes the status and body of a rejection instead of the
	// plain-text 429. Retry-After and the RateLimit headers are already set.
	// [GetRejectingPolicy] tells it, and Observe, which limit rejected.
	Refuse func(http.ResponseWriter, *http.Request, weir.Decision)
	// Observe, if set, receives each decision before it is acted on. It runs on
	// the request's goroutine, so concurrently with itself.
	Observe func(*http.Request, weir.Decision, error)

	// FailOpen serves a request for which Decide failed, instead of sending 503.
	// It does not apply if the request's own context has ended, or its deadline
	// caused [weir.ErrDeadline], because a client can bring those about.
	FailOpen bool
	// DryRun decides and observes, but serves every request and adds no headers.
	DryRun bool
}

// Validate returns the error that [New] would return for cfg.
func (cfg Config) Validate() error {
	hasLimiter := !compose.IsNil(cfg.Limiter)
	hasRate := cfg.Rate != weir.Rate{}
	switch {
	case !hasLimiter && cfg.Decide == nil:
		return errors.New("httplimit: Limiter is nil and Decide is nil, or they were made from a nil limiter or key")
	case hasLimiter && cfg.Decide != nil:
		return errors.New("httplimit: Limiter and Decide are both set; expected exactly one")
	case strings.ContainsFunc(cfg.Name, isUnprintable):
		return fmt.Errorf("httplimit: Name %q must be printable ASCII", cfg.Name)
	case hasRate && (cfg.Rate.Count < 0 || cfg.Rate.Per <= 0):
		return fmt.Errorf("httplimit: Rate %v must have a Count of at least 0 and a Per above 0", cfg.Rate)
	case cfg.XRateLimit && !hasRate && !hasLimiter:
		return errors.New("httplimit: XRateLimit needs a Rate or a Limiter")
	}
	return nil
}
