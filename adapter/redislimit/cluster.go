package redislimit

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	slotCount = 16384
	// slotMapLifetime is the age at which a slot map in use is reloaded.
	slotMapLifetime = 10 * time.Second
)

// A slotMap assigns a cluster's hash slots to batchers.
//
// It does not use the client's MasterForKey, which returns a random master for a slot
// that has none in the client's map. The keys of a failed master would then share
// batches, and outages, with healthy keys.
type slotMap struct {
	client clusterClient
	router *router

	ranges     atomic.Pointer[[]slotRange] // sorted; nil until the first load
	expiresAt  atomic.Int64                // on the router's clock
	nextLoadAt atomic.Int64                // on the router's clock
}

type slotRange struct {
	first, last int
	batcher     *batcher
}

func (m *slotMap) findBatcher(key string) *batcher {
	now := m.router.readClock()
	if int64(now) >= m.expiresAt.Load() && tryClaimInterval(&m.nextLoadAt, now) {
		go m.loadRanges()
	}
	ranges := m.ranges.Load()
	if ranges == nil {
		return &m.router.defaultBatcher
	}
	slot := computeSlot(key)
	index, _ := slices.BinarySearchFunc(*ranges, slot, func(r slotRange, slot int) int { return cmp.Compare(r.last, slot) })
	if index == len(*ranges) || slot < (*ranges)[index].first {
		return &m.router.defaultBatcher
	}
	return (*ranges)[index].batcher
}

// invalidateRanges has both this map and the client's reloaded in the background. After a
// failover, the client would send pipelines to a hung master until its periodic reload.
func (m *slotMap) invalidateRanges() {
	m.expiresAt.Store(0)
	m.client.ReloadState(context.Background())
}

// loadRanges replaces the ranges. After an error, a later call to findBatcher retries.
func (m *slotMap) loadRanges() {
	ctx, cancel := context.WithTimeout(context.Background(), slotMapLifetime)
	defer cancel()
	slots, err := m.fetchSlots(ctx)
	if err != nil {
		return
	}
	ranges := make([]slotRange, 0, len(slots))
	for _, slot := range slots {
		if len(slot.Nodes) > 0 {
			ranges = append(ranges, slotRange{slot.Start, slot.End, m.router.getBatcher(slot.Nodes[0].Addr)})
		}
	}
	slices.SortFunc(ranges, func(a, b slotRange) int { return cmp.Compare(a.first, b.first) })
	m.ranges.Store(&ranges)
	m.expiresAt.Store(int64(m.router.readClock() + slotMapLifetime))
}

func (m *slotMap) fetchSlots(ctx context.Context) ([]redis.ClusterSlot, error) {
	fetchCustomSlots := m.client.Options().ClusterSlots
	if fetchCustomSlots != nil {
		return fetchCustomSlots(ctx)
	}
	return m.client.ClusterSlots(ctx).Result()
}

// computeSlot returns the CRC-16/XMODEM of key's hash tag, or of all of key if it
// has none, modulo slotCount.
func computeSlot(key string) int {
	_, afterBrace, _ := strings.Cut(key, "{")
	tag, _, isClosed := strings.Cut(afterBrace, "}")
	if isClosed && tag != "" {
		key = tag
	}
	var crc uint16
	for i := range len(key) {
		// One byte of division by the polynomial x^16 + x^12 + x^5 + 1.
		quotient := crc>>8 ^ uint16(key[i])
		quotient ^= quotient >> 4
		crc = crc<<8 ^ quotient<<12 ^ quotient<<5 ^ quotient
	}
	return int(crc % slotCount)
}
