package calendar

import (
	"sync"
	"time"
)

// zoneCache maps a name to its *time.Location. time.LoadLocation reads a file
// and allocates a transition table on each call, and every tier needs the zone.
var zoneCache sync.Map

// LoadZone is time.LoadLocation with a cache.
func LoadZone(name string) (*time.Location, error) {
	cached, ok := zoneCache.Load(name)
	if ok {
		return cached.(*time.Location), nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, err
	}
	zoneCache.Store(name, zone)
	return zone, nil
}

// GetZoneName returns the IANA name of t's location. It returns "" if the
// location has none, or has a constant UTC offset, which RFC 3339 text preserves.
func GetZoneName(t time.Time) string {
	name := t.Location().String()
	start, end := t.ZoneBounds()
	if name == "Local" || start.IsZero() && end.IsZero() {
		return ""
	}
	_, err := LoadZone(name)
	if err != nil {
		return ""
	}
	return name
}
