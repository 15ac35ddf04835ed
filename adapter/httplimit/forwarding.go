package httplimit

import (
	"cmp"
	"iter"
	"net/http"
	"slices"
	"strings"
)

// These bound the work that a header of any size can cause.
const (
	maxEntryCount         = 32
	maxAddressEntrySize   = 128
	maxForwardedEntrySize = 1024 // it may also hold a host name and other parameters
)

// A forwardingHeader is a header in which proxies record their peers.
//
// It is parsed from the right, where the nearest proxy wrote. The client wrote
// the left, so nothing there, such as an unclosed quote, may affect the result.
type forwardingHeader struct {
	name          string // canonical
	isRFC7239     bool
	maxEntryCount int
	maxEntrySize  int
}

func newForwardingHeader(name string) forwardingHeader {
	name = http.CanonicalHeaderKey(cmp.Or(name, "X-Forwarded-For"))
	switch name {
	case "X-Forwarded-For":
		return forwardingHeader{name: name, maxEntryCount: maxEntryCount, maxEntrySize: maxAddressEntrySize}
	case "Forwarded":
		return forwardingHeader{name: name, maxEntryCount: maxEntryCount, maxEntrySize: maxForwardedEntrySize, isRFC7239: true}
	}
	// If a proxy adds its value instead of replacing the client's, it is the last.
	return forwardingHeader{name: name, maxEntryCount: 1, maxEntrySize: maxAddressEntrySize}
}

// iterateNodes yields the unparsed address of each entry that is not empty,
// from the right, and stops at an entry that is too long.
func (f *forwardingHeader) iterateNodes(header http.Header) iter.Seq[string] {
	return func(yield func(string) bool) {
		entryCount := 0
		for _, line := range slices.Backward(header[f.name]) {
			for hasMore := true; hasMore; entryCount++ {
				var entry string
				line, entry, hasMore = cutLastElement(line, ',', f.maxEntrySize)
				if entryCount == f.maxEntryCount || len(entry) > f.maxEntrySize {
					return
				}
				entry = strings.TrimSpace(entry)
				if entry == "" {
					continue
				}
				if f.isRFC7239 {
					entry = findForParameter(entry)
				}
				if !yield(entry) {
					return
				}
			}
		}
	}
}

// cutLastElement splits list at its last separator outside a quoted string. If
// there is none within maxSize bytes of the end, element is the whole list.
func cutLastElement(list string, separator byte, maxSize int) (rest, element string, found bool) {
	isQuoted := false
	for i := len(list) - 1; i >= max(0, len(list)-1-maxSize); i-- {
		switch list[i] {
		case separator:
			if !isQuoted {
				return list[:i], list[i+1:], true
			}
		case '"':
			// Inside a string, a quote is either escaped or the opening one.
			isQuoted = !isQuoted || i > 0 && list[i-1] == '\\'
		}
	}
	return "", list, false
}

// findForParameter returns the node in an RFC 7239 entry's "for" parameter, or
// an empty string unless there is exactly one.
func findForParameter(entry string) string {
	var node string
	matchCount := 0
	for hasMore := true; hasMore; {
		var parameter string
		entry, parameter, hasMore = cutLastElement(entry, ';', len(entry))
		name, value, _ := strings.Cut(parameter, "=")
		if strings.EqualFold(strings.TrimSpace(name), "for") {
			node = strings.Trim(value, "\" \t")
			matchCount++
		}
	}
	if matchCount != 1 {
		return ""
	}
	node, _, _ = strings.Cut(node, ":_") // an obfuscated port
	return node
}
