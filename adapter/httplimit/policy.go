package httplimit

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
)

// maxInteger is the largest that a structured field may hold (RFC 9651).
const maxInteger = 999_999_999_999_999

// A policyList is the part of the headers that depends only on configuration.
type policyList struct {
	items  []policyItem
	header string // the value of RateLimit-Policy, or empty
}

type policyItem struct {
	reported weir.Policy // before defaults; identifies the item when the list is reused
	name     string      // unique in the list, and escaped for a structured string
	hasRate  bool
	quota    int   // X-RateLimit-Limit
	q        int64 // the quota in RateLimit-Policy, whose window is whole seconds
}

// update makes the list describe the limits in results, taking from defaults
// what a limit does not report. It does nothing if they are unchanged.
func (l *policyList) update(results []weir.PolicyDecision, defaults *weir.Policy, arena *headerArena) {
	isCurrent := len(l.items) == len(results)
	for i := 0; isCurrent && i < len(results); i++ {
		isCurrent = l.items[i].reported == results[i].Policy
	}
	if isCurrent {
		return
	}

	l.items = l.items[:0]
	header := make([]byte, 0, 192)
	for _, result := range results {
		policy := result.Policy
		item := policyItem{reported: policy, q: maxInteger}
		item.name = l.makeUniqueName(escapeName(cmp.Or(policy.Name, defaults.Name)))
		if policy.Rate.Per <= 0 {
			policy = *defaults
		}
		if policy.Rate.Per > 0 {
			var window int64
			item.q, window = computeQuotaAndWindow(policy)
			item.quota = policy.Quota
			item.hasRate = true
			header = appendItemName(header, item.name)
			header = strconv.AppendInt(append(header, ";q="...), item.q, 10)
			header = strconv.AppendInt(append(header, ";w="...), window, 10)
		}
		l.items = append(l.items, item)
	}
	l.header = arena.newString(header)
}

// makeUniqueName adds a number to a name that is in the list already, since
// clients match the items of the two headers by name.
func (l *policyList) makeUniqueName(name string) string {
	unique := name
	for number := 2; slices.ContainsFunc(l.items, func(item policyItem) bool { return item.name == unique }); number++ {
		unique = name + "-" + strconv.Itoa(number)
	}
	return unique
}

func isUnprintable(c rune) bool { return c < ' ' || c > '~' }

// escapeName returns the content of a structured string. Such a string holds
// only printable ASCII, so other bytes are percent-encoded.
func escapeName(name string) string {
	if !strings.ContainsFunc(name, func(c rune) bool { return isUnprintable(c) || c == '"' || c == '\\' }) {
		return name
	}
	var escaped []byte
	for _, c := range []byte(name) {
		switch {
		case isUnprintable(rune(c)):
			escaped = fmt.Appendf(escaped, "%%%02X", c)
		case c == '"', c == '\\':
			escaped = append(escaped, '\\', c)
		default:
			escaped = append(escaped, c)
		}
	}
	return string(escaped)
}

// appendItemName begins the next item of a structured list.
func appendItemName(list []byte, escapedName string) []byte {
	if len(list) > 0 {
		list = append(list, ", "...)
	}
	list = append(list, '"')
	list = append(list, escapedName...)
	return append(list, '"')
}

// computeQuotaAndWindow returns the time in which the policy's Quota refills,
// rounded up to whole seconds, and what its Rate gives in that time, rounded
// down so that the pair never exceeds the rate.
func computeQuotaAndWindow(policy weir.Policy) (quota, windowSeconds int64) {
	count, period := int64(policy.Rate.Count), int64(policy.Rate.Per)
	if count == 0 {
		return min(int64(policy.Quota), maxInteger), ceilSeconds(policy.Rate.Per)
	}
	// Far above the longest refill time that a limiter accepts, and safe to round up.
	const maxWindow = int64(weir.Never - time.Second)
	refillTime, isExact := multiplyDivide(int64(policy.Quota), period, count, maxWindow-1)
	if !isExact {
		refillTime++
	}
	windowSeconds = ceilSeconds(time.Duration(refillTime))
	quota, _ = multiplyDivide(count, windowSeconds*int64(time.Second), period, maxInteger)
	return quota, windowSeconds
}

// multiplyDivide returns a*b/divisor, rounded down and at most limit, for
// operands that are not negative.
func multiplyDivide(a, b, divisor, limit int64) (quotient int64, isExact bool) {
	high, low := bits.Mul64(uint64(a), uint64(b))
	if high >= uint64(divisor) {
		return limit, false
	}
	full, remainder := bits.Div64(high, low, uint64(divisor))
	return int64(min(full, uint64(limit))), remainder == 0
}

// ceilSeconds rounds up, to at least 1: a client told 0 would retry immediately.
func ceilSeconds(d time.Duration) int64 {
	return int64((max(d, 1)-1)/time.Second) + 1
}
