package keytable

import (
	"hash/maphash"
	"net/netip"
	"reflect"
	"unsafe"
)

var addrType = reflect.TypeFor[netip.Addr]()

// A layout lists the parts of a key type whose equality maphash does not capture.
type layout struct {
	hasInterface bool
	hasPointer   bool      // other than in a netip.Addr or an interface
	addrOffsets  []uintptr // of each netip.Addr, which is compared by address only if it has a zone
}

func (l *layout) inspect(t reflect.Type, offset uintptr) {
	switch kind := t.Kind(); {
	case t == addrType:
		l.addrOffsets = append(l.addrOffsets, offset)
	case isAddressKind(kind):
		l.hasPointer = true
	case kind == reflect.Interface:
		l.hasInterface = true
	case kind == reflect.Array:
		for i := range t.Len() {
			l.inspect(t.Elem(), offset+uintptr(i)*t.Elem().Size())
		}
	case kind == reflect.Struct:
		for field := range t.Fields() {
			l.inspect(field.Type, offset+field.Offset)
		}
	}
}

func isAddressKind(kind reflect.Kind) bool {
	return kind == reflect.Pointer || kind == reflect.Chan || kind == reflect.UnsafePointer
}

// hasZone reports whether a netip.Addr in the key has a zone.
func (l *layout) hasZone(key unsafe.Pointer) bool {
	for _, offset := range l.addrOffsets {
		if (*netip.Addr)(unsafe.Add(key, offset)).Zone() != "" {
			return true
		}
	}
	return false
}

// A dynamicLayout describes one value of a key type that contains interfaces.
type dynamicLayout struct {
	typeHash   uint64 // of the sequence of dynamic types
	hasAddress bool   // some part of the value is compared by address
}

func walkKey[K comparable](seed maphash.Seed, key *K) (l dynamicLayout) {
	l.walk(seed, reflect.ValueOf(key).Elem())
	return l
}

func (l *dynamicLayout) walk(seed maphash.Seed, v reflect.Value) {
	switch kind := v.Kind(); {
	case isAddressKind(kind):
		l.hasAddress = true
	case kind == reflect.Interface:
		var dynamicType uintptr // types are never moved or freed
		if !v.IsNil() {
			dynamicType = reflect.ValueOf(v.Elem().Type()).Pointer()
		}
		l.typeHash = maphash.Comparable(seed, [2]uint64{l.typeHash, uint64(dynamicType)})
		l.walk(seed, v.Elem())
	case kind == reflect.Array:
		for i := range v.Len() {
			l.walk(seed, v.Index(i))
		}
	case kind == reflect.Struct && v.Type() == addrType && v.CanInterface():
		addr, _ := reflect.TypeAssert[netip.Addr](v)
		l.hasAddress = l.hasAddress || addr.Zone() != ""
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if !isBlankField(v, i) {
				l.walk(seed, v.Field(i))
			}
		}
	}
}

// isBlankField reports whether field i is named _, which equality ignores.
func isBlankField(v reflect.Value, i int) bool {
	return !v.Field(i).CanInterface() && v.Type().Field(i).Name == "_"
}
