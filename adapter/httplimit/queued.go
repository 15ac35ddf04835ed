package httplimit

import (
	"context"
	"net/http"
	"time"
)

// A queuedRequest makes it safe for a server's request to wait in a queue.
//
// It changes the request's Body in place. On a copy of the request, the server
// would not remove multipart temporary files, nor outer middleware see Pattern.
type queuedRequest struct {
	writer  http.ResponseWriter
	request *http.Request
	maxWait time.Duration // 0 is no bound

	readAhead *readAheadBody // nil unless the body is being read ahead
	// Each timeout is above 0 if its deadline is suspended.
	readTimeout, writeTimeout time.Duration
}

// waitFor calls wait, and returns nil if the request should now be served. The
// caller must call restoreBody before its ServeHTTP returns.
func (q *queuedRequest) waitFor(wait func(context.Context) error) error {
	ctx, cancel := context.WithCancel(q.request.Context())
	defer cancel()
	var timer *time.Timer
	err := wait(notifyOnBlock(ctx, func() {
		maxWait := q.suspendDeadlines()
		if q.maxWait > 0 && (maxWait == 0 || q.maxWait < maxWait) {
			maxWait = q.maxWait
		}
		if maxWait > 0 {
			timer = time.AfterFunc(maxWait, cancel)
		}
		if canReadAhead(q.request) {
			q.readAhead = startReadAhead(q.request.Body)
			q.request.Body = q.readAhead
		}
	}))
	if timer != nil {
		timer.Stop()
	}
	if q.readAhead != nil {
		q.readAhead.stopReading()
	}
	q.restartDeadlines()
	if err != nil {
		return err
	}
	return ctx.Err() // the client may have disconnected just as the wait ended
}

// suspendDeadlines clears the deadlines that the server set, since one that has
// expired cannot be extended. If it cannot, it returns how long the wait may be.
func (q *queuedRequest) suspendDeadlines() (maxWait time.Duration) {
	server, hasServer := q.request.Context().Value(http.ServerContextKey).(*http.Server)
	if !hasServer {
		return 0
	}
	controller := http.NewResponseController(q.writer)
	// With no unread body an HTTP/1 server has no read deadline, and one that
	// was set would cancel the request's context when it expired.
	if server.ReadTimeout > 0 && q.request.ContentLength != 0 && !canReadAhead(q.request) {
		q.readTimeout = server.ReadTimeout
		_ = controller.SetReadDeadline(time.Time{}) // on failure the server's deadline stays
	}
	if server.WriteTimeout <= 0 {
		return 0
	}
	err := controller.SetWriteDeadline(time.Time{})
	if err != nil {
		return server.WriteTimeout
	}
	q.writeTimeout = server.WriteTimeout
	return 0
}

// restartDeadlines ignores errors, which the handler's own I/O will repeat.
func (q *queuedRequest) restartDeadlines() {
	if q.readTimeout > 0 {
		_ = http.NewResponseController(q.writer).SetReadDeadline(time.Now().Add(q.readTimeout))
	}
	if q.writeTimeout > 0 {
		_ = http.NewResponseController(q.writer).SetWriteDeadline(time.Now().Add(q.writeTimeout))
	}
}

// respondBeforeBody keeps an HTTP/1 server from delaying a rejection until it
// has discarded a short body. It does not delay one for a longer body.
func (q *queuedRequest) respondBeforeBody() {
	if canReadAhead(q.request) {
		_ = http.NewResponseController(q.writer).EnableFullDuplex() // on failure the response is only later
	}
}

// restoreBody waits for a read in progress, which must not outlive ServeHTTP.
func (q *queuedRequest) restoreBody() {
	if q.readAhead != nil {
		<-q.readAhead.done
		q.request.Body = q.readAhead.body
	}
}
