package timerwheel

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/clock"
)

const testTimeout = 5 * time.Second

func countTimerFDs() (count int) {
	paths, _ := filepath.Glob("/proc/self/fd/*")
	for _, path := range paths {
		target, _ := os.Readlink(path)
		if strings.Contains(target, "timerfd") {
			count++
		}
	}
	return count
}

// waitForTimerFDs waits until the process has expectedCount timerfds, and as many listeners.
func waitForTimerFDs(t *testing.T, expectedCount int) {
	t.Helper()
	buffer := make([]byte, 1<<20)
	require.Eventually(t, func() bool {
		stacks := string(buffer[:runtime.Stack(buffer, true)])
		return countTimerFDs() == expectedCount && strings.Count(stacks, "(*timerFD).listen(") == expectedCount
	}, testTimeout, time.Millisecond, "expected %d timerfds and listeners", expectedCount)
}

func receiveWithTimeout[T any](t *testing.T, channel <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-channel:
	case <-time.After(testTimeout):
		require.FailNow(t, "the timer did not expire")
	}
	return value
}

// newKernelTimer returns a kernel timer that is released when the test ends.
func newKernelTimer(t *testing.T) *kernelTimer {
	k := new(kernelTimer)
	t.Cleanup(k.release)
	return k
}

// requireExpires sets k, and waits for it to expire no earlier than its delay.
func requireExpires(t *testing.T, k *kernelTimer) {
	t.Helper()
	const delay = 200 * time.Microsecond
	expired := make(chan time.Duration, 1)
	startTime := time.Now()
	k.set(delay, func() { expired <- time.Since(startTime) })
	require.GreaterOrEqual(t, receiveWithTimeout(t, expired), delay)
}

// setFileLimit lowers RLIMIT_NOFILE until restore is called or the test ends.
func setFileLimit(t *testing.T, limit uint64) (restore func()) {
	var original syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &original))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: original.Max}))
	restore = func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &original)) }
	t.Cleanup(restore)
	return restore
}

func TestIdleWheelReleasesTimerFD(t *testing.T) {
	for name, makeIdle := range map[string]func(*Wheel, *Timer){
		"stopped": func(_ *Wheel, timer *Timer) { timer.Stop() },
		"fired":   func(_ *Wheel, timer *Timer) { timer.Reset(time.Microsecond) },
		"closed":  func(w *Wheel, _ *Timer) { w.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			w, err := New(Config{})
			require.NoError(t, err)
			waitForTimerFDs(t, 0)
			timer, err := w.AfterFunc(time.Hour, func() {})
			require.NoError(t, err)
			waitForTimerFDs(t, 1)
			makeIdle(w, timer)
			waitForTimerFDs(t, 0)
		})
	}
}

func TestThousandWheelsShareOneTimerFD(t *testing.T) {
	setFileLimit(t, 256)
	var fired sync.WaitGroup
	wheels := make([]*Wheel, 1000)
	for i := range wheels {
		w, err := New(Config{Inline: i%2 == 0})
		require.NoError(t, err)
		wheels[i] = w
		t.Cleanup(w.Close)
		fired.Add(1)
		_, err = w.AfterFunc(time.Hour, func() {})
		require.NoError(t, err)
		_, err = w.AfterFunc(time.Duration(i)*10*time.Microsecond, fired.Done)
		require.NoError(t, err)
	}
	fired.Wait()

	file, err := os.Open(os.DevNull)
	require.NoError(t, err)
	require.NoError(t, file.Close())
	waitForTimerFDs(t, 1)
	for _, w := range wheels {
		w.Close()
	}
	waitForTimerFDs(t, 0)
}

func TestKernelTimerExpiresAfterEachSet(t *testing.T) {
	distant := newKernelTimer(t)
	for range 2 {
		k := newKernelTimer(t)
		for range 3 {
			requireExpires(t, k)
		}
		distant.set(1<<63-1, func() { t.Error("a distant timer expired") })
	}
}

func TestKernelTimerSetReplacesAndReleaseCancels(t *testing.T) {
	waitForTimerFDs(t, 0)
	replaced, released := newKernelTimer(t), newKernelTimer(t)
	replaced.set(time.Minute, func() {})
	replaced.set(time.Hour, func() {})
	released.set(time.Hour, func() {})
	released.release()
	released.release()
	sharedTimerFD.mutex.Lock()
	defer sharedTimerFD.mutex.Unlock()
	assert.Equal(t, expiryHeap{replaced}, sharedTimerFD.timers)
	assert.Equal(t, 1, sharedTimerFD.userCount)
	assert.NotContains(t, sharedTimerFD.timers[:2], released, "the heap retains a released timer")
}

// These tests use kernel timers directly, as a wheel's runtime timer would hide a fault.
func TestKernelTimerIsNotDelayedByBlockedCallback(t *testing.T) {
	for name, setOthers := range map[string]func(*kernelTimer){
		"called by the listener": func(*kernelTimer) {},
		"with another timer set": func(k *kernelTimer) { k.set(time.Hour, func() {}) },
	} {
		t.Run(name, func(t *testing.T) {
			waitForTimerFDs(t, 0)
			setOthers(newKernelTimer(t))
			isBlocked, unblock := make(chan struct{}), make(chan struct{})
			newKernelTimer(t).set(1, func() {
				close(isBlocked)
				<-unblock
			})
			receiveWithTimeout(t, isBlocked)
			requireExpires(t, newKernelTimer(t))
			close(unblock)
			waitForTimerFDs(t, 1) // a replaced listener exits
		})
	}
}

func TestKernelTimersExpireTogetherWhileAllBlock(t *testing.T) {
	const timerCount = 5
	expired := make(chan struct{}, timerCount)
	for i := range time.Duration(timerCount) {
		newKernelTimer(t).set((timerCount-i)*5*time.Millisecond, func() {
			expired <- struct{}{}
			<-t.Context().Done()
		})
	}
	for range timerCount {
		receiveWithTimeout(t, expired)
	}
}

func TestBlockedInlineWheelDelaysNoOtherWheel(t *testing.T) {
	fired := make(chan struct{})
	for range 3 {
		w, err := New(Config{Inline: true})
		require.NoError(t, err)
		t.Cleanup(w.Close)
		_, err = w.AfterFunc(time.Millisecond, func() {
			fired <- struct{}{}
			<-t.Context().Done()
		})
		require.NoError(t, err)
		receiveWithTimeout(t, fired)
	}
}

func TestKernelTimerSurvivesGoexit(t *testing.T) {
	waitForTimerFDs(t, 0)
	k := newKernelTimer(t)
	expired := make(chan struct{}, 1)
	for range 3 {
		k.set(1, func() {
			expired <- struct{}{}
			runtime.Goexit()
		})
		receiveWithTimeout(t, expired)
	}
}

func TestWheelWorksWithoutFileDescriptors(t *testing.T) {
	waitForTimerFDs(t, 0)
	restoreFileLimit := setFileLimit(t, 0)
	w, err := New(Config{})
	require.NoError(t, err)
	fired := make(chan struct{})
	_, err = w.AfterFunc(time.Millisecond, func() { close(fired) })
	require.NoError(t, err)
	receiveWithTimeout(t, fired)
	w.Close()

	// A timer that was set meanwhile expires once a timerfd can be created.
	expired := make(chan struct{})
	newKernelTimer(t).set(time.Millisecond, func() { close(expired) })
	restoreFileLimit()
	newKernelTimer(t).set(time.Hour, func() {})
	receiveWithTimeout(t, expired)
}

func TestKernelTimerDoesNotArmReusedDescriptor(t *testing.T) {
	waitForTimerFDs(t, 0)
	otherFD, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(otherFD)
	sharedTimerFD.mutex.Lock()
	sharedTimerFD.fd = otherFD // as if the closed timerfd's number had been reused
	sharedTimerFD.mutex.Unlock()

	setFileLimit(t, 0)
	newKernelTimer(t).set(time.Hour, func() {})
	var setting unix.ItimerSpec
	require.NoError(t, unix.TimerfdGettime(otherFD, &setting))
	assert.Zero(t, setting)
}

func TestListenerIsReplacedOnlyWhenNeeded(t *testing.T) {
	getListener := func() (id uint64, isInDirectCall bool) {
		sharedTimerFD.mutex.Lock()
		defer sharedTimerFD.mutex.Unlock()
		return sharedTimerFD.listenerID, sharedTimerFD.directCall != nil
	}
	waitForTimerFDs(t, 0)
	k, expired := newKernelTimer(t), make(chan struct{})
	k.set(1, func() { k.set(1, func() { close(expired) }) })
	expectedID, _ := getListener()
	receiveWithTimeout(t, expired)
	require.Eventually(t, func() bool {
		_, isInDirectCall := getListener()
		return !isInDirectCall
	}, testTimeout, time.Millisecond)
	requireExpires(t, newKernelTimer(t))
	actualID, _ := getListener()
	assert.Equal(t, expectedID, actualID)
}

func TestListenerReopensTimerFDAfterReadError(t *testing.T) {
	waitForTimerFDs(t, 0)
	k := newKernelTimer(t)
	k.set(time.Hour, func() {})
	sharedTimerFD.mutex.Lock()
	err := sharedTimerFD.file.SetReadDeadline(time.Now())
	sharedTimerFD.mutex.Unlock()
	require.NoError(t, err)
	waitForTimerFDs(t, 0)
	requireExpires(t, k)
}

func TestWheelInBubbleUsesNoTimerFD(t *testing.T) {
	waitForTimerFDs(t, 0)
	synctest.Test(t, func(t *testing.T) {
		w, err := New(Config{})
		require.NoError(t, err)
		defer w.Close()
		_, err = w.AfterFunc(time.Hour, func() {})
		require.NoError(t, err)
		synctest.Wait()
		assert.Zero(t, countTimerFDs())
	})
}

// A timer that is due just after a poll requests no pass, so the poll must be punctual.
func TestPollOfEmptyWheelUsesTimerFD(t *testing.T) {
	// With a constant clock, polling never ends.
	w := newWheel(Config{}, 1, clock.New(func() time.Duration { return 0 }))
	w.wakeup = newSystemTimer(w.getTime, w.runDriver)
	defer w.Close()
	waitForTimerFDs(t, 0)
	fired := make(chan struct{})
	_, err := w.AfterFunc(0, func() { close(fired) })
	require.NoError(t, err)
	<-fired
	require.Zero(t, w.Len())
	waitForTimerFDs(t, 1)
}
