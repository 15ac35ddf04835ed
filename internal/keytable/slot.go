package keytable

const (
	counterBits      = 6
	tierBits         = 18
	fingerprintShift = tierBits + counterBits
	counterMask      = 1<<counterBits - 1

	// MaxTiers is the number of tiers that a Tag can distinguish.
	MaxTiers = 1 << tierBits
)

// A Tag identifies a slot's key and tier. The fingerprint is the low 40 bits of
// the hash, and the high bits select the group. So a new key collides with
// another with a probability of at most 64 in 2^40.
type Tag uint64

func (t Tag) matches(hash uint64) bool {
	return uint64(t)^hash<<fingerprintShift < 1<<fingerprintShift
}

// Tier returns the tier that owns the slot's word.
func (t Tag) Tier() uint32 { return uint32(t) >> counterBits % MaxTiers }

// WithTier returns the tag that replaces t when tier takes the word. That is t
// itself if tier has it already.
func (t Tag) WithTier(tier uint32) Tag {
	if tier == t.Tier() {
		return t
	}
	return t.Increment() ^ Tag(t.Tier()^tier)<<counterBits
}

// Increment returns a different tag for the same key and tier.
func (t Tag) Increment() Tag { return t&^counterMask | (t+1)&counterMask }

// withKey returns the tag that replaces t when a key is inserted.
func (t Tag) withKey(hash uint64, tier uint32) Tag {
	return Tag(hash<<fingerprintShift) | Tag(tier)<<counterBits | t.Increment()&counterMask
}

// The table's own words have bits 60 to 62 set and bit 63 clear, except for
// emptyWord. Their low 58 bits are the control word of their insertion.
const (
	emptyWord     = 0
	pendingWord   = 7<<60 | 1<<58
	committedWord = 7<<60 | 2<<58
	controlMask   = 1<<58 - 1
)

func isInitialized(word uint64) bool { return word != emptyWord && word>>60 != 7 }

// A control word is a version in bits 12 to 57, then the index within the group of
// the slot that the version inserted, and the longest probe, in 6 bits each. The
// version wraps after 2^46 insertions into one group, which is harmless unless a
// caller is suspended for all of them.
type control uint64

func (c control) version() uint64       { return uint64(c >> (2 * groupBits)) }
func (c control) insertedOffset() int   { return int(c >> groupBits % (1 << groupBits)) }
func (c control) maxProbeDistance() int { return int(c % (1 << groupBits)) }

// withInsertion returns the control word that follows c.
func (c control) withInsertion(offset, distance int) control {
	return (control(c.version()+1)<<(2*groupBits) | control(offset<<groupBits|max(distance, c.maxProbeDistance()))) & controlMask
}

// hasCommitted reports whether word is that of a committed insertion, as of c.
func (c control) hasCommitted(word uint64) bool {
	return word == pendingWord|uint64(c) || word&^controlMask == committedWord
}

// canCommit reports whether word is that of an insertion that started from c.
func (c control) canCommit(word uint64) bool {
	return word&^controlMask == pendingWord && control(word&controlMask).version() == c.withInsertion(0, 0).version()
}

// A Slot is the contents of a slot at one instant.
type Slot struct {
	Index   int
	Tag     Tag
	Word    uint64
	control control
}

// IsFound reports whether a key has the slot.
func (s Slot) IsFound() bool { return s.Word != emptyWord }

// IsInitialized reports whether the limiter has set the word. Until then the key
// has the usage of the floor.
func (s Slot) IsInitialized() bool { return isInitialized(s.Word) }
