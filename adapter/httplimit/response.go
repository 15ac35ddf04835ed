package httplimit

import (
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/weir/weir"
)

// A response sets headers without the costs that would otherwise be most of a
// request's: Header.Set canonicalizes each name and allocates a slice for each
// value. Names must therefore be in canonical form.
type response struct {
	writer http.ResponseWriter
	header http.Header
	arena  *headerArena

	hasOuterHeaders bool // some were set before this middleware ran
}

func newResponse(w http.ResponseWriter, arena *headerArena) response {
	header := w.Header()
	return response{w, header, arena, len(header) > 0}
}

func (r *response) setHeader(name, value string) {
	r.header[name] = r.arena.newValues(value)
}

func (r *response) setIntHeader(name string, value int64) {
	r.setHeader(name, r.arena.newString(strconv.AppendInt(make([]byte, 0, 20), value, 10)))
}

// addItems extends a list header on one line, as many clients read only the first.
func (r *response) addItems(name, items string) {
	if r.hasOuterHeaders && len(r.header[name]) > 0 {
		items = strings.Join(r.header[name], ", ") + ", " + items
	}
	r.setHeader(name, items)
}

// writeRejection sets Retry-After, and then calls refuse, or writes a plain 429
// if refuse is nil.
func (r *response) writeRejection(request *http.Request, d weir.Decision, refuse func(http.ResponseWriter, *http.Request, weir.Decision)) {
	if d.RetryAfter != weir.Never {
		r.setIntHeader(headerRetryAfter, ceilSeconds(d.RetryAfter))
	}
	if refuse != nil {
		refuse(r.writer, request, d)
		return
	}
	delete(r.header, "Content-Length") // it was set for another body
	r.setHeader("Content-Type", "text/plain; charset=utf-8")
	r.writer.WriteHeader(http.StatusTooManyRequests)
	_, _ = io.WriteString(r.writer, "Too Many Requests\n") // fails only if the client has disconnected
}

// writeUnavailable writes a plain-text 503.
func writeUnavailable(w http.ResponseWriter) {
	http.Error(w, http.StatusText(http.StatusServiceUnavailable), http.StatusServiceUnavailable)
}
