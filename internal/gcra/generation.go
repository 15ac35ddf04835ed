package gcra

import (
	"math"
	"time"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/fixedpoint"
)

// A stored word is laid out as
//
//	bit  63     the parity of the generation that wrote it
//	bits 0..62  the TAT, with its low 60 bits XORed with a tag
//
// A TAT is below 7<<60, which leaves the words above for the key table. Virtual
// time stops short of that: after 10.8 years at 2e10 tokens per second, and after
// 195 years at up to 1e6. A new rate starts again from 0.
//
// The tag is pseudo-random, and differs for each generation, key and tier. The CAS
// of a suspended caller can therefore succeed only on the same TAT of the same key
// under the same Params, where its decision is still correct. This ABA protection
// needs no version bits, and allows refunds to decrease a TAT.
const (
	parityBit = 1 << 63
	tagMask   = 1<<60 - 1
	maxTAT    = 7<<60 - 1
)

// A generation is the period between two changes of configuration.
//
// Reconfigure publishes a generation and then migrates each word in place. No
// caller waits for that: one that loads a word of the wrong parity migrates it
// first, which also fails any CAS prepared under the previous generation. Every
// word is migrated before the next generation, so one bit of parity is enough.
//
// A caller checks that its generation is still current after it reads the clock.
// So every acquisition under the previous Params has a timestamp before
// migrationTime, which is read only after the new generation is published.
type generation struct {
	tag           uint64 // the parity bit, and the generation's part of each word's tag
	number        uint64
	previous      atomics.Pointer[Params] // those replaced; nil once every word is migrated
	migrationTime atomics.Int64
}

const unsetTime = math.MinInt64

// computeGenerationTag returns 0 for the first generation, so zeroed memory has no usage.
func computeGenerationTag(number uint64) uint64 {
	return number<<63 | number*fixedpoint.GoldenRatio&tagMask
}

// initAfter makes g the successor of last, in which replaced was in force.
func (g *generation) initAfter(last *generation, replaced *Params) {
	g.number = last.number + 1
	g.tag = computeGenerationTag(g.number)
	g.previous.Store(replaced)
	g.migrationTime.Store(unsetTime)
}

// needsMigration reports whether word is from another generation.
func (g *generation) needsMigration(word uint64) bool { return (word^g.tag)&parityBit != 0 }

// retag returns a word of the previous generation with the same TAT under g.
func (g *generation) retag(word uint64) uint64 {
	return word ^ computeGenerationTag(g.number-1) ^ g.tag
}

// migrateTAT converts tat from g.previous to params. The first caller to need
// migrationTime sets it, so that all words convert as of one instant.
func (g *generation) migrateTAT(tat uint64, params *Params, t *timeline) uint64 {
	previous := g.previous.Load()
	if previous == nil {
		return 0 // the word has been migrated since the caller loaded it, so its CAS fails
	}
	if g.migrationTime.Load() == unsetTime {
		g.migrationTime.CompareAndSwap(unsetTime, int64(t.readConversionTime(params)))
	}
	return params.migrate(previous.newState(tat, time.Duration(g.migrationTime.Load()))).tat
}
