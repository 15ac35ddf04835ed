package timerwheel

import "time"

const (
	chunkCapacity  = 32
	entriesPerPage = 64
)

// A timerList is an unordered set of timers, stored as an unrolled linked list.
// Unlike a slice, it grows and shrinks without copying. Unlike a plain list, it
// lets the CPU overlap the cache misses of a traversal.
type timerList struct {
	lastChunk        *chunk // the only chunk that may be partly filled
	lastChunkID      uint32
	count            uint32
	earliestDeadline time.Duration // a lower bound, while count is positive

	// The slot that this list belongs to, if any.
	level *level
	index uint8
}

type chunk [chunkCapacity]*Timer

// A position is a chunk's id times chunkCapacity, plus an index in that chunk. It is
// half the size of a pointer, is not traced by the garbage collector, and retains
// nothing after Close.
type position uint32

// notScheduled is the position of a timer that is in no list. Chunk ids start at 1.
const notScheduled position = 0

// getLastIndex returns the index in lastChunk of the last timer of a non-empty list.
func (l *timerList) getLastIndex() uint32 { return (l.count - 1) % chunkCapacity }

// getLastChunk returns the timers in lastChunk of a non-empty list.
func (l *timerList) getLastChunk() []*Timer { return l.lastChunk[:l.getLastIndex()+1] }

// getLast returns the last timer of a non-empty list.
func (l *timerList) getLast() *Timer { return l.lastChunk[l.getLastIndex()] }

// A chunkTable allocates the chunks of a wheel's lists, and maps their ids to them.
type chunkTable struct {
	pages       []*[entriesPerPage]chunkEntry // paged, so that growth copies no entry
	maxID       uint32
	firstFreeID uint32 // 0 if every id up to maxID is in use
	freeChunks  freeList[chunk]
}

type chunkEntry struct {
	chunk  *chunk
	list   *timerList
	linkID uint32 // the previous chunk of list, or the next free id; 0 for none
}

func (c *chunkTable) getEntry(id uint32) *chunkEntry {
	return &c.pages[id/entriesPerPage][id%entriesPerPage]
}

// push adds t to list, and sets its position.
func (c *chunkTable) push(list *timerList, t *Timer, deadline time.Duration) {
	if list.count == 0 || deadline < list.earliestDeadline {
		list.earliestDeadline = deadline
	}
	index := list.count % chunkCapacity
	if index == 0 {
		c.appendChunk(list)
	}
	list.lastChunk[index] = t
	list.count++
	t.position = position(list.lastChunkID*chunkCapacity + index)
}

// remove replaces t with the last timer of its list, and returns that list.
func (c *chunkTable) remove(t *Timer) *timerList {
	entry := c.getEntry(uint32(t.position / chunkCapacity))
	list := entry.list
	lastIndex := list.getLastIndex()
	moved := list.lastChunk[lastIndex]
	entry.chunk[t.position%chunkCapacity] = moved
	moved.position = t.position
	t.position = notScheduled
	if lastIndex == 0 {
		c.removeLastChunk(list)
		return list
	}
	list.lastChunk[lastIndex] = nil
	list.count--
	return list
}

func (c *chunkTable) appendChunk(list *timerList) {
	id := c.allocateID()
	list.lastChunk = c.freeChunks.get()
	*c.getEntry(id) = chunkEntry{chunk: list.lastChunk, list: list, linkID: list.lastChunkID}
	list.lastChunkID = id
}

func (c *chunkTable) allocateID() uint32 {
	id := c.firstFreeID
	if id != 0 {
		c.firstFreeID = c.getEntry(id).linkID
		return id
	}
	c.maxID++
	if int(c.maxID/entriesPerPage) == len(c.pages) {
		c.pages = append(c.pages, new([entriesPerPage]chunkEntry))
	}
	return c.maxID
}

// removeLastChunk frees the last chunk of list. The caller has already given the
// timers in it their new positions.
func (c *chunkTable) removeLastChunk(list *timerList) {
	timers := list.getLastChunk()
	list.count -= uint32(len(timers))
	clear(timers)
	c.freeChunks.put(list.lastChunk)

	id := list.lastChunkID
	entry := c.getEntry(id)
	list.lastChunkID = entry.linkID
	list.lastChunk = c.getEntry(entry.linkID).chunk // nil for id 0
	*entry = chunkEntry{linkID: c.firstFreeID}
	c.firstFreeID = id
}
