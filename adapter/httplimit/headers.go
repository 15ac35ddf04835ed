package httplimit

import (
	"strconv"
	"time"

	"github.com/weir/weir"
)

// These are in the canonical form that net/http stores.
const (
	headerRetryAfter = "Retry-After"
	headerRateLimit  = "Ratelimit"
	headerPolicy     = "Ratelimit-Policy"
	headerXLimit     = "X-Ratelimit-Limit"
	headerXRemaining = "X-Ratelimit-Remaining"
	headerXReset     = "X-Ratelimit-Reset"
)

// addRateLimitHeaders adds an item for each of results, which policies describes.
func (r *response) addRateLimitHeaders(policies *policyList, results []weir.PolicyDecision) {
	list := make([]byte, 0, 192)
	for i := range results {
		item, d := &policies.items[i], &results[i].Decision
		list = appendItemName(list, item.name)
		list = strconv.AppendInt(append(list, ";r="...), min(int64(max(d.Remaining, 0)), item.q), 10)
		// t is the time until there is more quota. For a limit that admitted, d
		// determines that only if the whole quota is back within a second.
		switch {
		case d.Allowed && d.ResetAfter > 0 && d.ResetAfter <= time.Second:
			list = append(list, ";t=1"...)
		case !d.Allowed && d.RetryAfter != weir.Never:
			list = strconv.AppendInt(append(list, ";t="...), ceilSeconds(d.RetryAfter), 10)
		}
	}
	r.addItems(headerRateLimit, r.arena.newString(list))
	if policies.header != "" {
		r.addItems(headerPolicy, policies.header)
	}
}

// setXHeaders sets the X-RateLimit headers, which describe one limit only,
// unless an outer middleware has set them for a limit with less remaining.
func (r *response) setXHeaders(quota int, d weir.Decision) {
	remaining := min(max(d.Remaining, 0), quota)
	outer := r.header[headerXRemaining]
	if len(outer) > 0 && d.Allowed {
		outerRemaining, err := strconv.Atoi(outer[0])
		if err == nil && outerRemaining < remaining {
			return
		}
	}
	r.setIntHeader(headerXLimit, int64(quota))
	r.setIntHeader(headerXRemaining, int64(remaining))
	if d.ResetAfter == weir.Never {
		delete(r.header, headerXReset)
		return
	}
	resetTime := time.Now().Add(d.ResetAfter).Add(time.Second - 1).Unix()
	r.setIntHeader(headerXReset, resetTime)
}

// findStrictest returns the index of the limit that rejected with the longest
// RetryAfter, or else of the one with the least remaining. Results is not empty.
func findStrictest(results []weir.PolicyDecision) int {
	strictest := 0
	for i := range results {
		if isStricter(results[i].Decision, results[strictest].Decision) {
			strictest = i
		}
	}
	return strictest
}

func isStricter(a, b weir.Decision) bool {
	switch {
	case a.Allowed != b.Allowed:
		return !a.Allowed
	case a.Allowed:
		return a.Remaining < b.Remaining
	}
	return a.RetryAfter > b.RetryAfter
}
