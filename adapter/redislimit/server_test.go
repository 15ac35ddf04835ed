package redislimit_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
)

// testTimeout bounds every real wait. No passing test approaches it.
const testTimeout = 20 * time.Second

func TestMain(m *testing.M) {
	logging.Disable()
	if addresses := os.Getenv(nodeVariable); addresses != "" {
		runNode(strings.Fields(addresses))
		return
	}
	if findServerProgram() == "" {
		fmt.Println("Neither redis-server nor valkey-server is on PATH: testing on miniredis, " +
			"and skipping the tests of four processes, clusters, restarts, expiry and server writes.")
	}
	m.Run()
}

func findServerProgram() string {
	for _, name := range []string{"redis-server", "valkey-server"} {
		if program, err := exec.LookPath(name); err == nil {
			return program
		}
	}
	return ""
}

func listenOnLoopback(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// findFreePorts returns n different ports.
func findFreePorts(t *testing.T, n int) (ports []string) {
	for range n {
		listener := listenOnLoopback(t)
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports
}

func newClient(t *testing.T, address string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: address, ReadTimeout: testTimeout})
	t.Cleanup(func() { client.Close() })
	return client
}

// A server is a real one, on loopback.
type server struct {
	*redis.Client
	port string
	cmd  *exec.Cmd
}

func (s server) stopProcess() {
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}

// sendSignal goes through the shell, as package syscall lacks STOP and CONT on Windows.
func (s server) sendSignal(t *testing.T, name string) {
	require.NoError(t, exec.Command("sh", "-c", fmt.Sprint("kill -", name, " ", s.cmd.Process.Pid)).Run())
}

// startServer runs a server until the test ends, or skips the test.
func startServer(t *testing.T, port string, args ...string) server {
	program := findServerProgram()
	if program == "" {
		require.Empty(t, os.Getenv("WEIR_REQUIRE_REDIS"), "WEIR_REQUIRE_REDIS is set, but no server is on PATH")
		t.Skip("needs redis-server or valkey-server on PATH")
	}
	// Sentinel requires a config file.
	directory := t.TempDir()
	configPath := filepath.Join(directory, "server.conf")
	require.NoError(t, os.WriteFile(configPath, []byte("bind 127.0.0.1\nport "+port+"\n"), 0o600))
	if !slices.Contains(args, "--sentinel") {
		args = append([]string{"--save", "", "--repl-diskless-sync-delay", "0"}, args...)
	}
	cmd := exec.Command(program, append([]string{configPath, "--dir", directory}, args...)...)
	require.NoError(t, cmd.Start())
	s := server{newClient(t, "127.0.0.1:"+port), port, cmd}
	t.Cleanup(s.stopProcess)
	waitUntil(t, "the server starts", func() bool {
		conn, err := net.Dial("tcp", s.Options().Addr)
		return err == nil && conn.Close() == nil
	})
	return s
}

func startRealServer(t *testing.T) server { return startServer(t, findFreePorts(t, 1)[0]) }

// startAnyServer returns a client of a real server if remaining is one, or else of miniredis.
func startAnyServer(t *testing.T) *redis.Client {
	if findServerProgram() == "" {
		return newClient(t, miniredis.RunT(t).Addr())
	}
	return startRealServer(t).Client
}

// runOnBothServers runs test on miniredis, which users test with, and on a real server.
func runOnBothServers(t *testing.T, test func(*testing.T, *redis.Client)) {
	t.Run("miniredis", func(t *testing.T) { test(t, newClient(t, miniredis.RunT(t).Addr())) })
	t.Run("real", func(t *testing.T) { test(t, startRealServer(t).Client) })
}

// startCluster returns nodes and their addresses. The first three share the
// slots, and any others have none.
func startCluster(t *testing.T, spareCount int, args ...string) (nodes []server, addresses []string) {
	const masters, slots = 3, 16384
	size := masters + spareCount
	ports := findFreePorts(t, 2*size)
	for i := range size {
		node := startServer(t, ports[i], append([]string{"--cluster-enabled", "yes", "--cluster-port", ports[size+i]}, args...)...)
		require.NoError(t, node.Do(t.Context(), "cluster", "set-config-epoch", i+1).Err())
		if i < masters {
			require.NoError(t, node.ClusterAddSlotsRange(t.Context(), i*slots/masters, (i+1)*slots/masters-1).Err())
		}
		for earlier := range i {
			require.NoError(t, node.Do(t.Context(), "cluster", "meet", "127.0.0.1", ports[earlier], ports[size+earlier]).Err())
		}
		nodes, addresses = append(nodes, node), append(addresses, node.Options().Addr)
	}
	for _, node := range nodes {
		waitUntil(t, "the cluster forms", func() bool {
			return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
		})
	}
	return nodes, addresses
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, testTimeout, 5*time.Millisecond, "waiting until %s", description)
}
