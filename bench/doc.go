// Package bench times weir against the baselines in package mutex.
//
//	go test -bench . -cpu 1,2,4,8 ./bench
//
// Every name has the form Benchmark<Path>/algo=…/impl=…, so "benchstat -col
// /impl" sets implementations side by side. Clocks are real, admissions and
// rejections are timed separately, and a benchmark fails on an unexpected outcome.
package bench
