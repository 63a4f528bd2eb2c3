package transport

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"time"

	"bridge/core"
)

// ReadBody reads a request's body through from, and waits for memory as a Reader does.
// Past limit it fails with an *http.MaxBytesError. Release the allowance once
// the body is published, and after an error too.
func ReadBody(memory Memory, w http.ResponseWriter, r *http.Request, from io.Reader, limit int64) ([]byte, *core.Allowance, error) {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	allowance := memory.NewAllowance(func(reason error) {
		cancel(reason)
		_ = http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0)) // on a closed connection the read fails anyway
	})
	size := limit
	if r.ContentLength >= 0 {
		size = min(r.ContentLength, limit)
	}
	body, err := readAll(ctx, allowance, http.MaxBytesReader(w, io.NopCloser(from), limit), int(min(size, math.MaxInt32-1)))
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, core.ErrFull) {
		err = cause
	}
	return body, allowance, err
}

// readAll reads to the end of from, which is expected within size bytes.
func readAll(ctx context.Context, allowance *core.Allowance, from io.Reader, size int) ([]byte, error) {
	size++ // the read that finds the end needs room too
	body := make([]byte, 0, min(size, 1<<smallestBuffer))
	for ctx.Err() == nil {
		if len(body) == cap(body) {
			next := nextSize(len(body), size)
			if next > LargeBytes {
				if err := allowance.Grow(ctx, int64(next)); err != nil {
					return nil, err
				}
			}
			body = append(make([]byte, 0, next), body...)
		}
		n, err := allowance.Receive(func() (int, error) { return from.Read(body[len(body):cap(body)]) })
		body = body[:len(body)+n]
		switch {
		case err == nil:
		case !errors.Is(err, io.EOF):
			return nil, err
		case mostOf(len(body), cap(body)):
			return body, nil
		default:
			return bytes.Clone(body), nil
		}
	}
	return nil, context.Cause(ctx)
}
