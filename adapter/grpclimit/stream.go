package grpclimit

import (
	"sync/atomic"

	"google.golang.org/grpc"
)

// A limitedStream evaluates the messages that it receives.
type limitedStream struct {
	grpc.ServerStream
	interceptor *Interceptor
	method      string
	prepaidCost int // of opening the stream, until the first message

	// rejection is final, so that stacked limits send one pushback between them.
	// It is atomic because a handler may return while its goroutine receives.
	rejection atomic.Pointer[error]
}

// RecvMsg evaluates a message after receiving it, so the stream's end costs nothing.
func (s *limitedStream) RecvMsg(m any) error {
	rejection := s.rejection.Load()
	if rejection != nil {
		return *rejection
	}
	err := s.ServerStream.RecvMsg(m)
	if err != nil {
		return err
	}

	cost := s.interceptor.computeCost(s.Context(), s.method, m)
	if cost > 0 {
		cost = max(cost-s.prepaidCost, 0)
	}
	s.prepaidCost = 0
	if cost == 0 {
		return nil
	}
	err = s.interceptor.admitCost(s.Context(), s.method, cost)
	if err != nil {
		s.rejection.Store(new(err))
	}
	return err
}

// finishCall returns the call's status. A handler that treats any error as the
// stream's end must not report success for messages that it never received.
func (s *limitedStream) finishCall(handlerErr error) error {
	rejection := s.rejection.Load()
	if rejection == nil {
		return handlerErr
	}
	// Until it has headers, a retrying client replays the whole stream, and the
	// handler would receive the admitted messages again (gRFC A6).
	_ = s.SendHeader(nil) // fails if they were sent already
	return *rejection
}
