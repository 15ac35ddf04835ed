package httplimit

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// parseRetryAfter returns the delay that a 429 or 503 response asks for, at
// most maxDelay. For any other response, or an invalid value, it is at most 0.
func parseRetryAfter(resp *http.Response, maxDelay time.Duration) time.Duration {
	if resp.StatusCode != http.StatusTooManyRequests && resp.StatusCode != http.StatusServiceUnavailable {
		return 0
	}
	value := strings.TrimSpace(resp.Header.Get(headerRetryAfter))
	if strings.Trim(value, "0123456789.") == "" {
		return parseSeconds(value, maxDelay)
	}
	retryTime, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is on the server's clock, which may differ from ours.
	serverTime, err := http.ParseTime(resp.Header.Get("Date"))
	if err != nil {
		serverTime = time.Now()
	}
	return min(retryTime.Sub(serverTime), maxDelay)
}

// parseSeconds also accepts a fraction, which some servers send.
func parseSeconds(value string, maxDelay time.Duration) time.Duration {
	seconds, err := strconv.ParseFloat(value, 64)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return 0
	case seconds >= maxDelay.Seconds():
		return maxDelay
	}
	return time.Duration(seconds * float64(time.Second))
}
