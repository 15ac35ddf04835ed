package atomicbucket_test

import (
	"cmp"
	"fmt"
	"log"
	"strings"
	"sync/atomic"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
)

const initialYAML = `
plans:
  free: {rate: 10/day}
  pro: {rate: 100/day}
overrides:
  customer-3: {rate: 500/day, burst: 50}
`

const updatedYAML = `
plans:
  free: {rate: 20/day}
  pro: {rate: 100/day}
overrides:
  customer-2: {rate: 300/day}
`

const invalidYAML = `
plans:
  free: {rate: 1/day}
  pro: {rate: 100/day, burst: -1}
`

type tiersByName map[string]*atomicbucket.Keyed[string]

// A tierSet is immutable, so requests read it without a lock.
type tierSet struct{ plans, overrides tiersByName }

// A planLimiter limits each customer by its override, or else by its plan.
type planLimiter struct {
	root    *atomicbucket.Keyed[string] // only creates tiers, so its limit is unused
	current atomic.Pointer[tierSet]
}

// getTier returns nil if the customer has no override and the plan is unknown.
func (l *planLimiter) getTier(customerID, plan string) *atomicbucket.Keyed[string] {
	tiers := l.current.Load()
	return cmp.Or(tiers.overrides[customerID], tiers.plans[plan])
}

// loadYAML replaces every limit and keeps all usage. On an error it changes nothing.
func (l *planLimiter) loadYAML(text string) error {
	var file struct {
		Plans, Overrides map[string]atomicbucket.Config
	}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	err := decoder.Decode(&file)
	if err != nil {
		return err
	}
	plans, err := l.createTiers(file.Plans)
	if err != nil {
		return fmt.Errorf("plan %w", err)
	}
	overrides, err := l.createTiers(file.Overrides)
	if err != nil {
		return fmt.Errorf("override %w", err)
	}
	l.current.Store(&tierSet{plans, overrides}) // the previous tiers are garbage collected
	return nil
}

func (l *planLimiter) createTiers(configs map[string]atomicbucket.Config) (tiersByName, error) {
	tiers := tiersByName{}
	for name, cfg := range configs {
		tier, err := l.root.NewTier(cfg)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", name, err)
		}
		tiers[name] = tier
	}
	return tiers, nil
}

// A service has plans, and overrides for single customers. Each is a tier of one key
// table, so a customer's usage is kept when the YAML is reloaded.
func Example_plans() {
	root, err := atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: weir.PerSecond(1)}, 100_000)
	if err != nil {
		log.Fatal(err)
	}
	limiter := &planLimiter{root: root}
	customers := []struct{ id, plan string }{{"customer-1", "free"}, {"customer-2", "pro"}, {"customer-3", "pro"}}

	for _, text := range []string{initialYAML, updatedYAML, invalidYAML} {
		fmt.Println("load error:", limiter.loadYAML(text))
		for _, customer := range customers {
			d := limiter.getTier(customer.id, customer.plan).Decide(customer.id, 8)
			fmt.Println(customer.id, "allowed:", d.Allowed, "remaining:", d.Remaining)
		}
	}
	// Output:
	// load error: <nil>
	// customer-1 allowed: true remaining: 2
	// customer-2 allowed: true remaining: 92
	// customer-3 allowed: true remaining: 42
	// load error: <nil>
	// customer-1 allowed: true remaining: 4
	// customer-2 allowed: true remaining: 284
	// customer-3 allowed: true remaining: 84
	// load error: plan "pro": atomicbucket: invalid Burst -1: must be at least 0
	// customer-1 allowed: false remaining: 4
	// customer-2 allowed: true remaining: 276
	// customer-3 allowed: true remaining: 76
}
