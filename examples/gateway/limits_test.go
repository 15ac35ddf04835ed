package gateway_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/httplimit"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/ringwindow"
)

type limitsConfig struct {
	Plans map[string]struct {
		PerSecond atomicbucket.Config `yaml:"perSecond"`
		Daily     ringwindow.FixedConfig
	}
	Overrides    map[string]string
	Organization atomicbucket.Config
	RouteCosts   map[string]uint16 `yaml:"routeCosts"`
}

// newLimits returns the middleware for mux. Call reload when the file changes:
// it keeps all usage, and on an error changes nothing.
func newLimits(mux *http.ServeMux, file io.Reader, maxKeys int) (limit func(http.Handler) http.Handler, reload func(io.Reader) error, err error) {
	// These hold the usage. Every limit in the file is a tier of one of them.
	seconds, secondsErr := atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: weir.PerSecond(1)}, maxKeys)
	days, daysErr := ringwindow.NewKeyedFixed[string](ringwindow.FixedConfig{Rate: weir.PerDay(1), TimeZone: "UTC"}, maxKeys)
	organizations, organizationsErr := atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: weir.PerSecond(1)}, maxKeys)
	if secondsErr != nil || daysErr != nil || organizationsErr != nil {
		return nil, nil, cmp.Or(secondsErr, daysErr, organizationsErr)
	}
	var current atomic.Pointer[weir.Keyed[*http.Request]]
	reload = func(file io.Reader) error {
		var cfg limitsConfig
		decoder := yaml.NewDecoder(file)
		decoder.KnownFields(true)
		decodeErr := decoder.Decode(&cfg)
		organization, err := organizations.NewTier(cfg.Organization)
		if decodeErr != nil || err != nil {
			return cmp.Or(decodeErr, err)
		}
		plans := map[string]weir.Keyed[customer]{}
		for name, plan := range cfg.Plans {
			second, secondErr := seconds.NewTier(plan.PerSecond)
			day, dayErr := days.NewTier(plan.Daily)
			if secondErr != nil || dayErr != nil {
				return fmt.Errorf("plan %q: %w", name, errors.Join(secondErr, dayErr))
			}
			plans[name] = weir.AllKeyed(
				weir.MapKey(weir.AllKeyed(weir.WithName("second", second), weir.WithName("day", day)), customer.getID),
				weir.MapKey(weir.WithName("organization", organization), customer.getOrganization))
		}
		for id, name := range cfg.Overrides {
			if plans[name] == nil {
				return fmt.Errorf("the override for customer %q names the unknown plan %q", id, name)
			}
		}
		byPlan := weir.Select(func(c customer) weir.Keyed[customer] { return plans[cmp.Or(cfg.Overrides[c.id], c.plan)] })
		current.Store(new(weir.MapCostKeyed(weir.MapKey(byPlan, getCustomer), func(r *http.Request, n int) int {
			_, pattern := mux.Handler(r)
			return n * int(cmp.Or(cfg.RouteCosts[pattern], 1))
		})))
		return nil
	}
	limit, err = httplimit.New(httplimit.Config{
		Limiter: weir.Select(func(*http.Request) weir.Keyed[*http.Request] { return *current.Load() }),
		Skip:    isHealthCheck,
	})
	return limit, reload, errors.Join(err, reload(file))
}
