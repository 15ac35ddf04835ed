package iolimit

import (
	"errors"
	"fmt"
	"net"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/internal/compose"
)

// ListenerConfig holds the limits of [NewListener], in bytes. A zero field sets
// no limit. A byte must pass both the limits of its direction.
type ListenerConfig struct {
	// PerConnRead and PerConnWrite each give every connection its own token bucket.
	PerConnRead  atomicbucket.Config `json:"perConnRead,omitzero"  yaml:"perConnRead,omitempty"`
	PerConnWrite atomicbucket.Config `json:"perConnWrite,omitzero" yaml:"perConnWrite,omitempty"`

	// SharedRead and SharedWrite limit all connections together. They may be
	// the same limiter.
	SharedRead  weir.Limiter `json:"-" yaml:"-"`
	SharedWrite weir.Limiter `json:"-" yaml:"-"`
}

// Validate returns the error that [NewListener] would return for cfg.
func (cfg ListenerConfig) Validate() error {
	_, _, err := cfg.newConnLimiters()
	return err
}

func (cfg ListenerConfig) newConnLimiters() (read, write weir.Limiter, err error) {
	read, err = combineLimits(cfg.PerConnRead, cfg.SharedRead)
	if err != nil {
		return nil, nil, fmt.Errorf("iolimit: PerConnRead: %w", err)
	}
	write, err = combineLimits(cfg.PerConnWrite, cfg.SharedWrite)
	if err != nil {
		return nil, nil, fmt.Errorf("iolimit: PerConnWrite: %w", err)
	}
	return read, write, nil
}

// combineLimits returns the limiter for one direction of a new connection, or nil.
func combineLimits(perConn atomicbucket.Config, shared weir.Limiter) (weir.Limiter, error) {
	if perConn.Rate == (weir.Rate{}) && perConn.Burst == 0 {
		return shared, nil
	}
	bucket, err := atomicbucket.New(perConn)
	switch {
	case err != nil:
		return nil, err
	case compose.IsNil(shared):
		return bucket, nil
	}
	return weir.All(bucket, shared), nil
}

// NewListener returns a listener that wraps each connection that l accepts, as
// [NewConn] does. Closing it leaves those connections open. To count encrypted
// bytes, and to let [net/http] see a [*crypto/tls.Conn], put TLS on top of it.
func NewListener(l net.Listener, cfg ListenerConfig) (net.Listener, error) {
	if compose.IsNil(l) {
		return nil, errors.New("iolimit: the listener is nil")
	}
	err := cfg.Validate()
	if err != nil {
		return nil, err
	}
	return &limitedListener{l, cfg}, nil
}

type limitedListener struct {
	net.Listener
	config ListenerConfig
}

func (l *limitedListener) Accept() (net.Conn, error) {
	read, write, err := l.config.newConnLimiters()
	if err != nil {
		return nil, err
	}
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	limited, err := NewConn(conn, read, write)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return limited, nil
}
