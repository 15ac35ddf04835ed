//go:build !race

package redislimit_test

const isRaceEnabled = false
