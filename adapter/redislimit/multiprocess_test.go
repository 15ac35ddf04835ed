package redislimit_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log"
	"math"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/redislimit"
)

// In these tests the binary runs itself as four nodes. Each drives every kind
// of limiter under two loads at once: even, where all nodes ask for more than
// the limit, and skewed, where the first does and the others send 10 calls per second.
const (
	nodeVariable = "WEIR_TEST_NODE" // the node's number, then the server's addresses
	nodeCount    = 4
	sharedLimit  = 300 // a second
	busyCallers  = 16  // so that a node asks for more than the limit even when round roundTrips are slow
	runDuration  = 2800 * time.Millisecond
)

// A nodeReport is what one node observed of one limit. Times are Unix nanoseconds.
type nodeReport struct {
	Admitted      int
	ErrorCount    int
	FirstReply    int64 // of a busy node; until then, a full bucket has no use for its refill
	LastRejection int64 // when the rejected call began
}

// nodeReports has a nodeReport for each limit.
type nodeReports map[string]nodeReport

func (all nodeReports) addReport(name string, seen nodeReport) {
	if sum, ok := all[name]; ok {
		seen = nodeReport{sum.Admitted + seen.Admitted, sum.ErrorCount + seen.ErrorCount, min(sum.FirstReply, seen.FirstReply), max(sum.LastRejection, seen.LastRejection)}
	}
	all[name] = seen
}

func runNode(args []string) {
	client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: args[1:], ReadTimeout: testTimeout})
	totals := nodeReports{}
	var mu sync.Mutex
	var wg sync.WaitGroup
	for name, k := range kinds {
		for _, load := range []string{"even", "skewed"} {
			l, err := k(client, redislimit.BucketConfig{Name: name, Rate: weir.PerSecond(sharedLimit), Timeout: testTimeout})
			if err != nil {
				log.Fatal(err)
			}
			busy, callers := load == "even" || args[0] == "0", 1
			if busy {
				callers = busyCallers
			}
			for range callers {
				wg.Go(func() {
					var seen nodeReport
					seen.generateLoad(l, load, busy)
					mu.Lock()
					defer mu.Unlock()
					totals.addReport(name+" "+load, seen)
				})
			}
		}
	}
	wg.Wait()
	if err := json.NewEncoder(os.Stdout).Encode(totals); err != nil {
		log.Fatal(err)
	}
}

// generateLoad calls for runDuration, and if busy is set, until the next rejection.
func (s *nodeReport) generateLoad(l limiter, key string, busy bool) {
	var end time.Time
	for range 100_000 {
		asked := time.Now()
		d, err := l.Decide(context.Background(), key, 1)
		if errors.Is(err, redislimit.ErrUnavailable) {
			s.ErrorCount++
			continue
		}
		if err != nil {
			log.Fatal(err)
		}
		if end.IsZero() {
			end, s.FirstReply = time.Now().Add(runDuration), math.MaxInt64
			if busy {
				s.FirstReply = time.Now().UnixNano()
			}
		}
		if d.Allowed {
			s.Admitted++
		} else {
			s.LastRejection = asked.UnixNano()
		}
		switch {
		case asked.After(end) && (!busy || !d.Allowed):
			return
		case !busy:
			time.Sleep(100 * time.Millisecond)
		case !d.Allowed:
			time.Sleep(50 * time.Millisecond)
		}
	}
}

// runNodes runs the nodes, calls disturb twice meanwhile, and checks each limit. It
// returns the number of calls that failed.
func runNodes(t *testing.T, disturb func(), addresses ...string) (errorCount int) {
	self, err := os.Executable()
	require.NoError(t, err)
	start := time.Now()
	var nodes []*exec.Cmd
	for i := range nodeCount {
		node := exec.CommandContext(t.Context(), self)
		node.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0", nodeVariable+"="+strconv.Itoa(i)+" "+strings.Join(addresses, " "))
		node.Stdout, node.Stderr = new(bytes.Buffer), os.Stderr
		require.NoError(t, node.Start())
		nodes = append(nodes, node)
	}
	for range 2 {
		time.Sleep(runDuration / 3)
		disturb()
	}
	totals := nodeReports{}
	for _, node := range nodes {
		require.NoError(t, node.Wait())
		var report nodeReports
		require.NoError(t, json.NewDecoder(node.Stdout.(*bytes.Buffer)).Decode(&report))
		for name, seen := range report {
			totals.addReport(name, seen)
		}
	}
	whole := time.Since(start)

	require.Len(t, totals, 2*len(kinds))
	for name, total := range totals {
		// The upper bound covers the whole run. The lower bound covers the time with certain demand.
		most, due := 1+whole.Seconds(), 1+time.Duration(total.LastRejection-total.FirstReply).Seconds()
		if strings.HasPrefix(name, "window") {
			most, due = float64(1+(whole+time.Second/10)/time.Second), float64(1+runDuration/time.Second)
		}
		t.Logf("%s: admitted %d, %.1f%% of the expected count", name, total.Admitted, 100*float64(total.Admitted)/(due*sharedLimit))
		assert.LessOrEqual(t, float64(total.Admitted), most*sharedLimit, name)
		assert.GreaterOrEqual(t, float64(total.Admitted+total.ErrorCount), 0.95*due*sharedLimit, name)
		errorCount += total.ErrorCount
	}
	return errorCount
}

func TestProcessesShareLimit(t *testing.T) {
	t.Run("undisturbed", func(t *testing.T) {
		assert.Zero(t, runNodes(t, func() {}, startRealServer(t).Options().Addr))
	})
	t.Run("script flush", func(t *testing.T) {
		s := startRealServer(t)
		assert.Zero(t, runNodes(t, func() { require.NoError(t, s.ScriptFlush(t.Context()).Err()) }, s.Options().Addr))
	})
	t.Run("dropped connection", func(t *testing.T) {
		p := startProxy(t, startRealServer(t).Options().Addr)
		errorCount := runNodes(t, func() { p.dropCount.Add(1) }, p.address)
		assert.LessOrEqual(t, errorCount, 2*2*busyCallers, "only the calls of the two dropped replies fail")
		assert.Zero(t, p.dropCount.Load())
	})
	t.Run("cluster", func(t *testing.T) {
		_, addresses := startCluster(t, 0)
		assert.Zero(t, runNodes(t, func() {}, addresses...))
	})
}
