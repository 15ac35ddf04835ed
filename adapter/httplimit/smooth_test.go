package httplimit_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/httplimit"
	"github.com/weir/weir/leaky"
)

func newQueue(t *testing.T, rate weir.Rate, capacity int) *leaky.Bucket {
	t.Helper()
	bucket, err := leaky.New(leaky.Config{Rate: rate, Capacity: capacity})
	require.NoError(t, err)
	return bucket
}

func wrapWithSmooth(t *testing.T, cfg httplimit.SmoothConfig, next http.Handler) http.Handler {
	t.Helper()
	wrap, err := httplimit.Smooth(cfg)
	require.NoError(t, err)
	return wrap(next)
}

func recordResponse(ctx context.Context, h http.Handler) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	return w
}

func TestSmoothSpacesABurstAndRejectsOverflow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, served := time.Now(), make(chan time.Duration)
		h := wrapWithSmooth(t, httplimit.SmoothConfig{Bucket: newQueue(t, weir.PerMinute(30), 3)},
			http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served <- time.Since(start) }))
		for range 3 {
			go recordResponse(t.Context(), h)
		}
		synctest.Wait()

		rejection := recordResponse(t.Context(), h)
		assert.Equal(t, http.StatusTooManyRequests, rejection.Code)
		assert.Equal(t, "2", rejection.Header().Get("Retry-After"))
		assert.Empty(t, rejection.Header().Values("RateLimit"))
		for i := range time.Duration(3) {
			assert.Equal(t, i*2*time.Second, (<-served).Truncate(time.Millisecond))
		}
	})
}

func TestSmoothAnswersFailedWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		bucket := newQueue(t, weir.PerHour(1), 10)
		h := wrapWithSmooth(t, httplimit.SmoothConfig{Bucket: bucket}, helloHandler)
		assert.Equal(t, http.StatusOK, recordResponse(ctx, h).Code)
		assert.Equal(t, http.StatusServiceUnavailable, recordResponse(ctx, h).Code, "deadline")
		bucket.Close()
		assert.Equal(t, http.StatusServiceUnavailable, recordResponse(t.Context(), h).Code, "closed")

		zeroRate := recordResponse(t.Context(), wrapWithSmooth(t, httplimit.SmoothConfig{
			Bucket: newQueue(t, weir.PerHour(0), 10),
			Refuse: func(w http.ResponseWriter, _ *http.Request, _ weir.Decision) { w.WriteHeader(http.StatusTeapot) },
		}, helloHandler))
		assert.Equal(t, http.StatusTeapot, zeroRate.Code)
		assert.Empty(t, zeroRate.Header().Values("Retry-After"))
	})
}

func TestSmoothDropsDisconnectedClient(t *testing.T) {
	for name, c := range map[string]struct {
		http2 bool
		size  int
	}{
		"HTTP/1":              {},
		"HTTP/1 with a body":  {size: 100},
		"HTTP/1 longest body": {size: 256 << 10},
		"HTTP/2 with a body":  {http2: true, size: 100},
	} {
		t.Run(name, func(t *testing.T) {
			bucket := newQueue(t, weir.Every(30*time.Second), 10)
			require.NoError(t, bucket.Wait(t.Context()))
			var served atomic.Bool
			waited := make(chan error, 1)
			server := httptest.NewUnstartedServer(wrapWithSmooth(t, httplimit.SmoothConfig{
				Bucket:  bucket,
				Observe: func(_ *http.Request, _ weir.Decision, err error) { waited <- err },
			}, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served.Store(true) })))
			server.Config.Protocols = new(http.Protocols)
			server.Config.Protocols.SetHTTP1(!c.http2)
			server.Config.Protocols.SetUnencryptedHTTP2(c.http2)
			server.Start()
			defer server.Close()
			client := server.Client()
			client.Transport.(*http.Transport).Protocols = server.Config.Protocols

			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go func() { _ = sendPost(ctx, client, server.URL, strings.NewReader(strings.Repeat("x", c.size))) }()
			require.Eventually(t, func() bool { return bucket.Len() == 1 }, 20*time.Second, time.Millisecond)
			cancel()
			require.ErrorIs(t, <-waited, context.Canceled)
			server.Close()
			assert.False(t, served.Load())
		})
	}
}

func TestSmoothKeepsRateWhenClientsDisconnect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var servedCount atomic.Int32
		client := httptest.NewTestServer(t, wrapWithSmooth(t, httplimit.SmoothConfig{Bucket: newQueue(t, weir.PerSecond(100), 200)},
			http.HandlerFunc(func(http.ResponseWriter, *http.Request) { servedCount.Add(1) }))).Client()
		var answeredCount atomic.Int32
		var wg sync.WaitGroup
		for i := range 150 * 60 {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				err := sendPost(ctx, client, "http://example.test", strings.NewReader(strings.Repeat("x", i%2)))
				if err == nil {
					answeredCount.Add(1)
				}
			})
			time.Sleep(time.Second / 150)
		}
		wg.Wait()
		// The last request is queued until 61 s.
		assert.InDelta(t, 6100, servedCount.Load(), 61)
		assert.InDelta(t, 6100, answeredCount.Load(), 61)
	})
}

// newBusyQueue returns a queue in which the next request waits for delay.
func newBusyQueue(t *testing.T, delay time.Duration, capacity int) *leaky.Bucket {
	t.Helper()
	bucket := newQueue(t, weir.Every(delay), capacity)
	require.NoError(t, bucket.Wait(t.Context()))
	return bucket
}

func TestSmoothPreservesBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bodies := make(chan string, 1)
		server := httptest.NewTestServer(t, wrapWithSmooth(t, httplimit.SmoothConfig{Bucket: newBusyQueue(t, time.Second, 10)},
			http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				body, err := io.ReadAll(r.Body)
				assert.NoError(t, err)
				assert.NoError(t, r.Body.Close())
				bodies <- string(body)
			})))
		client := server.Client()
		for _, size := range []int{0, 1, 256 << 10, 256<<10 + 1} {
			body := strings.Repeat("abcdefg", size)[:size]
			for _, r := range []io.Reader{strings.NewReader(body), io.MultiReader(strings.NewReader(body))} {
				require.NoError(t, sendPost(t.Context(), client, "http://example.test", r))
				assert.Equal(t, body, <-bodies)
			}
		}
	})
}

func TestSmoothPreservesBodyError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The reader fails once, after one byte, and then continues.
		r := httptest.NewRequest(http.MethodPost, "/", iotest.TimeoutReader(iotest.OneByteReader(strings.NewReader("abc"))))
		r.ContentLength = 3
		var body []byte
		var err error
		wrapWithSmooth(t, httplimit.SmoothConfig{Bucket: newBusyQueue(t, time.Second, 2)},
			http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { body, err = io.ReadAll(r.Body) }),
		).ServeHTTP(httptest.NewRecorder(), r)
		assert.Equal(t, "a", string(body))
		assert.ErrorIs(t, err, iotest.ErrTimeout)
	})
}

func TestSmoothServesUploadThatOutlastsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body, upload := io.Pipe()
		r := httptest.NewRequest(http.MethodPost, "/", body)
		r.ContentLength = 6
		go func() {
			for _, part := range []string{"ab", "cd", "ef"} {
				mustSucceed(io.WriteString(upload, part))
				time.Sleep(time.Minute)
			}
			upload.Close()
		}()
		start := time.Now()
		wrapWithSmooth(t, httplimit.SmoothConfig{Bucket: newBusyQueue(t, time.Second, 2)},
			http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				head := make([]byte, 2)
				mustSucceed(io.ReadFull(r.Body, head))
				assert.Equal(t, time.Second, time.Since(start).Truncate(time.Second), "buffered bytes must not wait for the next read")
				assert.Equal(t, "abcdef", string(head)+string(mustSucceed(io.ReadAll(r.Body))))
			}),
		).ServeHTTP(httptest.NewRecorder(), r)
	})
}

type countingBody struct {
	io.ReadCloser
	readCount *atomic.Int32
}

func (b countingBody) Read(p []byte) (int, error) {
	b.readCount.Add(1)
	return b.ReadCloser.Read(p)
}

func TestSmoothRejectsIncompleteUploadsWithoutReading(t *testing.T) {
	var readCount atomic.Int32
	h := wrapWithSmooth(t, httplimit.SmoothConfig{Bucket: newBusyQueue(t, time.Hour, 1)}, helloHandler)
	server := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = countingBody{r.Body, &readCount}
		h.ServeHTTP(w, r)
	}))
	for range 400 {
		conn := dialAndSend(t, server, "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 200000\r\n\r\nincomplete")
		require.Equal(t, http.StatusTooManyRequests, readStatus(t, conn))
		conn.Close()
	}
	assert.Zero(t, readCount.Load())
}

func TestSmoothKeepsConnectionUsableAfterRejectedUpload(t *testing.T) {
	server := startServer(t, wrapWithSmooth(t, httplimit.SmoothConfig{
		Bucket: newBusyQueue(t, time.Hour, 1),
		Skip:   func(r *http.Request) bool { return r.Method == http.MethodGet },
	}, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { assert.NoError(t, r.Context().Err()) })))
	conn := dialAndSend(t, server, "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 4\r\n\r\nab")
	defer conn.Close()
	require.Equal(t, http.StatusTooManyRequests, readStatus(t, conn))
	mustSucceed(io.WriteString(conn, "cdGET / HTTP/1.1\r\nHost: test\r\n\r\n"))
	assert.Equal(t, http.StatusOK, readStatus(t, conn))
}

func TestSmoothPassesOriginalRequest(t *testing.T) {
	temporaryDirectory := t.TempDir()
	t.Setenv("TMPDIR", temporaryDirectory)
	t.Setenv("TMP", temporaryDirectory)
	synctest.Test(t, func(t *testing.T) {
		mux := http.NewServeMux()
		mux.HandleFunc("POST /upload", func(_ http.ResponseWriter, r *http.Request) {
			assert.NoError(t, r.ParseMultipartForm(1))
			assert.Len(t, mustSucceed(os.ReadDir(temporaryDirectory)), 1)
		})
		h := wrapWithSmooth(t, httplimit.SmoothConfig{Bucket: newBusyQueue(t, time.Second, 2)}, mux)
		server := httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			h.ServeHTTP(w, r)
			assert.Equal(t, "POST /upload", r.Pattern)
		}))

		var body bytes.Buffer
		form := multipart.NewWriter(&body)
		mustSucceed(mustSucceed(form.CreateFormFile("file", "name")).Write(make([]byte, 10_000)))
		require.NoError(t, form.Close())
		resp := mustSucceed(server.Client().Post("http://example.test/upload", form.FormDataContentType(), &body))
		resp.Body.Close()
		assert.Equal(t, http.StatusOK, resp.StatusCode)
		synctest.Wait()
		assert.Empty(t, mustSucceed(os.ReadDir(temporaryDirectory)))
	})
}

// startTimeoutServer returns the client of an in-memory server whose read and
// write timeouts are 1.5 s. An https URL uses HTTP/2.
func startTimeoutServer(t *testing.T, h http.Handler) *http.Client {
	server := httptest.NewTestServer(t, h)
	server.EnableHTTP2 = true
	server.Config.ReadTimeout = 1500 * time.Millisecond
	server.Config.WriteTimeout = 1500 * time.Millisecond
	server.Config.IdleTimeout = time.Hour
	server.Config.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
	return server.Client()
}

func TestSmoothQueueTimeIsExcludedFromServerTimeouts(t *testing.T) {
	for url, protoMajor := range map[string]int{"http://example.test": 1, "https://example.test": 2} {
		for _, bodySize := range []int{0, 100, 2 << 20} {
			synctest.Test(t, func(t *testing.T) {
				client := startTimeoutServer(t, wrapWithSmooth(t, httplimit.SmoothConfig{Bucket: newQueue(t, weir.PerSecond(1), 6)},
					http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						assert.Equal(t, protoMajor, r.ProtoMajor)
						fmt.Fprint(w, mustSucceed(io.Copy(io.Discard, r.Body)))
					})))
				var wg sync.WaitGroup
				for range 6 {
					wg.Go(func() {
						resp, err := client.Post(url, "", bytes.NewReader(make([]byte, bodySize)))
						if assert.NoError(t, err, "%s, %d bytes", url, bodySize) {
							assert.Equal(t, strconv.Itoa(bodySize), string(mustSucceed(io.ReadAll(resp.Body))))
							resp.Body.Close()
						}
					})
				}
				wg.Wait()
			})
		}
	}
}

func TestSmoothRestartsWriteTimeoutAfterWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := startTimeoutServer(t, wrapWithSmooth(t, httplimit.SmoothConfig{Bucket: newBusyQueue(t, time.Minute, 2)},
			http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(2 * time.Second) })))
		assert.Error(t, sendPost(t.Context(), client, "http://example.test", nil))
	})
}

func TestSmoothSkipsHandlerWhoseResponseWouldTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := wrapWithSmooth(t, httplimit.SmoothConfig{Bucket: newBusyQueue(t, time.Minute, 2)},
			http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the handler ran after WriteTimeout") }))
		client := startTimeoutServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			h.ServeHTTP(struct{ http.ResponseWriter }{w}, r)
		}))
		start := time.Now()
		_ = sendPost(t.Context(), client, "http://example.test", nil) // the 503 races with WriteTimeout
		assert.Equal(t, 1500*time.Millisecond, time.Since(start))
	})
}

func TestSmoothRejectsNilBucket(t *testing.T) {
	_, err := httplimit.Smooth(httplimit.SmoothConfig{})
	assert.ErrorContains(t, err, "Bucket is nil")
}
