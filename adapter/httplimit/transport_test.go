package httplimit_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/httplimit"
	"github.com/weir/weir/atomicbucket"
)

// A recordingTransport is a RoundTripper that records what reaches it.
type recordingTransport struct {
	start      time.Time
	sent       []time.Duration
	idleClosed bool
}

func (w *recordingTransport) RoundTrip(*http.Request) (*http.Response, error) {
	w.sent = append(w.sent, time.Since(w.start))
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func (w *recordingTransport) CloseIdleConnections() { w.idleClosed = true }

func newPacedClient(t *testing.T, cfg atomicbucket.Config, base http.RoundTripper) *http.Client {
	t.Helper()
	bucket, err := atomicbucket.New(cfg)
	require.NoError(t, err)
	transport, err := httplimit.NewTransport(bucket, base)
	require.NoError(t, err)
	return &http.Client{Transport: transport}
}

func sendPost(ctx context.Context, client *http.Client, url string, body io.Reader) error {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, url, body)
	if err != nil {
		return err
	}
	resp, err := client.Do(r)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func TestTransportPacesRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := &recordingTransport{start: time.Now()}
		client := newPacedClient(t, atomicbucket.Config{Rate: weir.PerSecond(1), Burst: 2}, base)
		for range 4 {
			require.NoError(t, sendPost(t.Context(), client, "http://localhost", nil))
		}
		assert.Equal(t, []time.Duration{0, 0, time.Second, 2 * time.Second}, base.sent)

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		body, source := io.Pipe()
		require.ErrorIs(t, sendPost(ctx, client, "http://localhost", body), context.Canceled)
		assert.Len(t, base.sent, 4)
		_, err := source.Write(nil)
		require.ErrorIs(t, err, io.ErrClosedPipe, "the body must be closed")

		client.CloseIdleConnections()
		assert.True(t, base.idleClosed)
	})
}

func TestTransportFailsImmediatelyOnNearDeadline(t *testing.T) {
	server := startServer(t, helloHandler)
	client := newPacedClient(t, atomicbucket.Config{Rate: weir.Every(24 * time.Hour)}, nil)
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	require.NoError(t, sendPost(ctx, client, server.URL, strings.NewReader("first")))
	require.ErrorIs(t, sendPost(ctx, client, server.URL, nil), weir.ErrDeadline)
}

func TestTransportRejectsNilArguments(t *testing.T) {
	_, err := httplimit.NewTransport(nil, nil)
	require.ErrorContains(t, err, "limiter is nil")
	_, err = httplimit.NewKeyedTransport(nil, getHost, nil)
	require.ErrorContains(t, err, "limiter is nil")
	_, err = httplimit.NewKeyedTransport(weir.AllKeyed[string](), nil, nil)
	require.ErrorContains(t, err, "key function is nil")
}
