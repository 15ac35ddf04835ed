//go:build linux

package httplimit_test

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/httplimit"
	"github.com/weir/weir/atomicbucket"
)

// Each location sets one header, and passes the client's other headers through.
// The last goes through a second hop, for which nginx appends "unix:".
const nginxConfigFormat = `
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	upstream app { server unix:%[2]s/app.sock; }
	upstream hop { server unix:%[2]s/hop.sock; }
	server {
		listen %[1]s;
		location /x-forwarded-for { proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; proxy_pass http://app; }
		location /x-real-ip { proxy_set_header X-Real-IP $remote_addr; proxy_pass http://app; }
		location /forwarded { proxy_set_header Forwarded "$http_forwarded, for=$remote_addr;proto=$scheme"; proxy_pass http://app; }
		location /untrusted { proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; proxy_pass http://app; }
		location /two-hops { proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; proxy_pass http://hop; }
	}
	server {
		listen unix:%[2]s/hop.sock;
		location / { proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; proxy_pass http://app; }
	}
}`

// startNginx serves h on a Unix socket behind nginx, and returns nginx's URL.
func startNginx(t *testing.T, h http.Handler) string {
	binary, err := exec.LookPath("nginx")
	if err != nil {
		binary, err = exec.LookPath("/usr/sbin/nginx") // Debian's is not on an ordinary user's PATH
	}
	if err != nil && os.Getenv("WEIR_REQUIRE_NGINX") == "" {
		t.Skip("nginx is not installed; set WEIR_REQUIRE_NGINX to fail instead")
	}
	require.NoError(t, err)

	// The path of t.TempDir can exceed the length limit of a socket address.
	directory := mustSucceed(os.MkdirTemp("", "weir"))
	t.Cleanup(func() { os.RemoveAll(directory) })
	listener := mustSucceed(net.Listen("unix", filepath.Join(directory, "app.sock")))
	server := &http.Server{Handler: h}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })

	portReservation := mustSucceed(net.Listen("tcp", "127.0.0.1:0"))
	address := portReservation.Addr().String()
	require.NoError(t, portReservation.Close())
	configPath := filepath.Join(directory, "nginx.conf")
	require.NoError(t, os.WriteFile(configPath, fmt.Appendf(nil, nginxConfigFormat, address, directory), 0o600))

	command := exec.CommandContext(t.Context(), binary, "-p", directory, "-c", configPath, "-e", "stderr")
	command.Stderr = t.Output()
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, command.Start())
	t.Cleanup(func() { _ = command.Wait() }) // the end of t.Context kills it
	require.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(directory, "nginx.pid")) // written once the sockets are open
		return err == nil
	}, time.Minute, 10*time.Millisecond)
	return "http://" + address
}

func TestNewClientIPBehindNginxOnUnixSocket(t *testing.T) {
	configs := map[string]httplimit.ClientIPConfig{
		"/x-forwarded-for": {TrustUnixSocket: true},
		"/x-real-ip":       {TrustUnixSocket: true, Header: "X-Real-IP"},
		"/forwarded":       {TrustUnixSocket: true, Header: "Forwarded"},
		"/two-hops":        {TrustUnixSocket: true},
		"/untrusted":       {},
	}
	mux := http.NewServeMux()
	for path, cfg := range configs {
		clients := mustSucceed(atomicbucket.NewKeyed[netip.Addr](atomicbucket.Config{Rate: weir.PerHour(1)}, 100))
		limiter := weir.MapKey(clients, mustSucceed(httplimit.NewClientIP(cfg)))
		mux.Handle(path, wrapWithLimit(t, httplimit.Config{Limiter: limiter}, helloHandler))
	}
	baseURL := startNginx(t, mux)

	for path, cfg := range configs {
		var statuses []int
		for i, clientIP := range []string{"127.0.0.2", "127.0.0.3", "127.0.0.2", "127.0.0.3"} {
			r := mustSucceed(http.NewRequest(http.MethodGet, baseURL+path, nil))
			forged := fmt.Sprint("198.51.100.", i)
			r.Header = http.Header{"X-Forwarded-For": {forged}, "X-Real-Ip": {forged}, "Forwarded": {`for="` + forged}}
			dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(clientIP)}}
			resp, err := (&http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}).RoundTrip(r)
			require.NoError(t, err)
			resp.Body.Close()
			statuses = append(statuses, resp.StatusCode)
		}
		expected := []int{200, 200, 429, 429}
		if !cfg.TrustUnixSocket {
			expected = []int{200, 429, 429, 429}
		}
		assert.Equal(t, expected, statuses, path)
	}
}
