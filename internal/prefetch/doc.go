// Package prefetch starts loads from memory without waiting for them.
package prefetch
