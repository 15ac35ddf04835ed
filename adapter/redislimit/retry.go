package redislimit

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// defaultMaxRetries applies to a client that does not expose its MaxRetries.
	defaultMaxRetries = 3
	minRetryBackoff   = 8 * time.Millisecond
	maxRetryBackoff   = 128 * time.Millisecond
)

// A retryPolicy counts the retries of one batch.
type retryPolicy struct {
	client         redis.UniversalClient
	retryCount     int
	discardCount   int // connections discarded after READONLY
	staleConnCount int // the pool's size at the first READONLY
}

// isSafeToRetry reports whether op failed with a transient error, and had no effect.
func (p *retryPolicy) isSafeToRetry(op *keyOperation) bool {
	err := op.err
	if redis.IsReadOnlyError(err) || redis.IsLoadingError(err) || redis.IsMasterDownError(err) || redis.IsNoReplicasError(err) ||
		redis.IsClusterDownError(err) || redis.IsTryAgainError(err) || redis.IsMaxClientsError(err) {
		return true
	}
	netErr, isNetErr := errors.AsType[*net.OpError](err)
	if !op.mayWrite && (isNetErr || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)) {
		return true
	}
	// A cluster client retries a failure to connect by itself, and can leave that
	// error on a command that a later attempt sent.
	switch p.client.(type) {
	case singleClient, ringClient:
		return isNetErr && netErr.Op == "dial" || errors.Is(err, redis.ErrPoolTimeout)
	}
	return false
}

// waitForRetry waits for the backoff after cause, and reports whether to retry.
//
// After a failover behind one address, every pooled connection leads to the demoted
// server. go-redis discards a connection whose first reply is READONLY, as a
// retry's is, so one retry for each connection reaches the new primary.
// Those retries have no backoff and do not count toward MaxRetries.
func (p *retryPolicy) waitForRetry(ctx context.Context, cause error) bool {
	if redis.IsReadOnlyError(cause) {
		if p.discardCount == 0 {
			p.staleConnCount = countIdleConns(p.client.PoolStats()) + 1
		}
		p.discardCount++
		if p.discardCount <= p.staleConnCount {
			return true
		}
	}
	if p.retryCount >= getMaxRetries(p.client) {
		return false
	}
	backoff := min(minRetryBackoff<<min(p.retryCount, 8), maxRetryBackoff)
	p.retryCount++
	select {
	case <-time.After(backoff):
		return true
	case <-ctx.Done():
		return false
	}
}

func countIdleConns(stats *redis.PoolStats) int {
	if stats.PipelineStats != nil {
		return int(stats.IdleConns + stats.PipelineStats.IdleConns)
	}
	return int(stats.IdleConns)
}

func getMaxRetries(client redis.UniversalClient) int {
	switch client := client.(type) {
	case singleClient:
		return client.Options().MaxRetries
	case ringClient:
		return client.Options().MaxRetries
	case clusterClient:
		return client.Options().MaxRedirects
	}
	return defaultMaxRetries
}
