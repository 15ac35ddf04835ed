//go:build race

package redislimit_test

const isRaceEnabled = true
