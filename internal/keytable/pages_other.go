//go:build !linux || !(amd64 || arm64)

package keytable

import "github.com/weir/weir/internal/atomics"

func preferHugePages([]atomics.Pair) {}
