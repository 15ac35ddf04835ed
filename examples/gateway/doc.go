// Package gateway has nothing to import. Its example is the rate limiting of a
// complete API gateway: plans, overrides for single customers, route costs,
// per-second and daily limits, an organization limit, exempt health checks, and
// a YAML file that is reloaded without losing usage.
//
// The wiring is in limits_test.go, and the file that it loads is limits.yaml.
package gateway
