package timerwheel

import (
	"container/heap"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A kernelTimer is one wheel's entry in sharedTimerFD. It only adds precision: if
// no timerfd can be created, the wheel's runtime timer still expires.
type kernelTimer struct {
	isAcquired bool // counted in userCount; only the wheel's driver accesses it

	// Guarded by sharedTimerFD.mutex.
	expiry    time.Time
	onExpire  func()
	isQueued  bool
	heapIndex int
}

// A timerFD multiplexes kernel timers onto one timerfd, which a listener goroutine
// reads through Go's network poller. Both exist only while some wheel is in use.
//
// The listener starts a goroutine for each expired timer, because an Inline wheel
// may block. If no other timer is set, it saves that cost by calling onExpire
// itself; should another be set meanwhile, a new listener replaces it.
type timerFD struct {
	mutex     sync.Mutex
	file      *os.File // nil exactly while there is no listener
	fd        int
	timers    expiryHeap
	userCount int
	// directCall is the timer whose onExpire the listener is running, or nil.
	directCall *kernelTimer
	listenerID uint64 // incremented when the listener is replaced
}

var sharedTimerFD timerFD

// set has onExpire called once delay has elapsed, replacing any earlier setting.
func (k *kernelTimer) set(delay time.Duration, onExpire func()) {
	expiry := time.Now().Add(delay)
	s := &sharedTimerFD
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if !k.isAcquired {
		k.isAcquired = true
		s.userCount++
	}
	s.dequeue(k)
	k.expiry, k.onExpire = expiry, onExpire
	heap.Push(&s.timers, k)

	switch {
	case s.file == nil:
		s.open()
	case s.directCall != nil && s.directCall != k:
		s.replaceListener()
	}
	if s.timers[0] == k {
		s.arm(time.Until(expiry))
	}
}

// release cancels k. The last release makes the listener close the timerfd and exit.
func (k *kernelTimer) release() {
	if !k.isAcquired {
		return
	}
	s := &sharedTimerFD
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.dequeue(k)
	k.isAcquired = false
	s.userCount--
	if s.userCount == 0 {
		s.arm(0)
	}
}

// dequeue leaves the timerfd armed: the listener tolerates an early wakeup.
func (s *timerFD) dequeue(k *kernelTimer) {
	if k.isQueued {
		heap.Remove(&s.timers, k.heapIndex)
	}
}

func (s *timerFD) open() {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return // the next set tries again
	}
	s.file, s.fd = os.NewFile(uintptr(fd), "timerwheel"), fd
	s.replaceListener()
	s.arm(0) // timers may have been set while there was no timerfd
}

func (s *timerFD) arm(delay time.Duration) {
	if s.file == nil {
		return
	}
	delay = max(delay, 1) // 0 would disarm the timerfd
	// This fails only if delay overflows a 32-bit timespec, decades from now.
	_ = unix.TimerfdSettime(s.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(delay))}, nil)
}

func (s *timerFD) replaceListener() {
	s.directCall = nil
	s.listenerID++
	go s.listen(s.file, s.listenerID)
}

func (s *timerFD) listen(file *os.File, listenerID uint64) {
	defer s.replaceIfInDirectCall()
	var expirationCount [8]byte
	for {
		_, err := file.Read(expirationCount[:])
		onExpire, isOpen := s.dispatchExpired(err)
		if !isOpen {
			return
		}
		if onExpire == nil {
			continue
		}
		onExpire()
		isListener := s.endDirectCall(listenerID)
		if !isListener {
			return
		}
	}
}

// dispatchExpired handles one wakeup of the listener. It may return one onExpire
// for the listener to call directly.
func (s *timerFD) dispatchExpired(readErr error) (onExpire func(), isOpen bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.userCount == 0 || readErr != nil {
		_ = s.file.Close()
		s.file = nil
		return nil, false
	}
	now := time.Now()
	for len(s.timers) > 0 && !s.timers[0].expiry.After(now) {
		expired := heap.Pop(&s.timers).(*kernelTimer)
		if len(s.timers) == 0 {
			s.directCall = expired
			return expired.onExpire, true
		}
		go expired.onExpire()
	}
	if len(s.timers) > 0 {
		s.arm(time.Until(s.timers[0].expiry))
	}
	return nil, true
}

// endDirectCall reports whether the caller is still the listener.
func (s *timerFD) endDirectCall(listenerID uint64) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.listenerID != listenerID {
		return false
	}
	s.directCall = nil
	return true
}

// replaceIfInDirectCall replaces a listener whose direct call ran runtime.Goexit, as
// t.FailNow does. Replacing one whose call is still running is harmless.
func (s *timerFD) replaceIfInDirectCall() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.directCall != nil {
		s.replaceListener()
	}
}

// An expiryHeap is a min-heap of kernel timers, for package container/heap.
type expiryHeap []*kernelTimer

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].expiry.Before(h[j].expiry) }

func (h expiryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *expiryHeap) Push(element any) {
	k := element.(*kernelTimer)
	k.isQueued, k.heapIndex = true, len(*h)
	*h = append(*h, k)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	k := (*h)[last]
	k.isQueued = false
	(*h)[last] = nil
	*h = (*h)[:last]
	return k
}
