// Package rpc is the connection between two partitions: frames that keep their order,
// calls that wait for a reply, and typed procedures on top of those.
package rpc

import (
	"bufio"
	"context"
	"io"
	"sync"
	"sync/atomic"

	"bridge/core/internal/message"
	"bridge/internal/binenc"
)

const (
	// The kinds of frame from here up are the package's own.
	kindProcedure byte = 254
	kindReply     byte = 255

	bufferBytes = 128 << 10
	joinedBytes = 32 << 10 // Extend adds to no frame of this length

	// countStep is how much is queued before it is added to the memory in use, so that most frames update no counter.
	countStep = 4 << 10
)

// Options are what a Conn is made of.
type Options struct {
	Stream io.ReadWriteCloser
	Memory *message.Memory // counts what waits to be written, and the calls that are being answered

	// MayWrite runs before each write. An error ends the connection.
	MayWrite func() error
	// Lost is what a call or a write fails with once the connection has ended.
	Lost error

	// WriteError and ReadError carry a reply's error, which may be nil.
	WriteError func(*binenc.Writer, error)
	ReadError  func(*binenc.Reader) error
}

// A Conn carries frames both ways, in the order in which they were sent. Sending never
// blocks, so the caller must bound what it sends. One goroutine reads.
type Conn struct {
	options Options
	in      *bufio.Reader
	ctx     context.Context
	end     context.CancelCauseFunc
	tasks   sync.WaitGroup
	busy    atomic.Int32  // calls that are being answered
	wanted  chan struct{} // asks the writer to write

	mu         sync.Mutex // taken after every lock of the caller's
	out        binenc.Writer
	extensible int   // the length of the last frame in out if Extend has made that, or else 0
	counted    int64 // of out, in the memory in use
	writing    bool
	calls      map[uint64]*reply
	numbers    uint64
}

// New returns a connection that writes nothing until Start.
func New(o Options) *Conn {
	c := &Conn{
		options: o, in: bufio.NewReaderSize(o.Stream, bufferBytes),
		wanted: make(chan struct{}, 1), calls: make(map[uint64]*reply),
	}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	return c
}

// Start begins to write. Follow it with End and Wait.
func (c *Conn) Start() {
	c.tasks.Go(c.write)
	c.tasks.Go(func() {
		<-c.ctx.Done()
		_ = c.options.Stream.Close() // which ends the reader and the writer
	})
}

// Context ends with the connection.
func (c *Conn) Context() context.Context { return c.ctx }

// Ended reports whether the connection has ended.
func (c *Conn) Ended() bool { return c.ctx.Err() != nil }

// End ends the connection, unless it has ended before.
func (c *Conn) End(why error) { c.end(why) }

// Go runs a task that Wait waits for.
func (c *Conn) Go(task func()) { c.tasks.Go(task) }

// Wait returns why the connection has ended, once its tasks have.
func (c *Conn) Wait() error {
	c.tasks.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.options.Memory.Free(c.counted)
	c.counted = 0
	return context.Cause(c.ctx)
}

// Idle reports whether all that was sent is written, and no call is being answered.
func (c *Conn) Idle() bool {
	if c.busy.Load() > 0 {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.writing && len(c.out.B) == 0
}

// Read returns the next frame that is not a reply. It calls beforeWait whenever it is about to wait for one.
func (c *Conn) Read(beforeWait func()) (Frame, error) {
	for {
		if !arrived(c.in) {
			beforeWait()
		}
		f, err := readFrame(c.in)
		if err != nil || f.Kind != kindReply {
			return f, err
		}
		c.onReply(f)
	}
}

// Send queues a frame whose payload is what fill appends. fill may be nil, and must take no lock.
func (c *Conn) Send(kind byte, number uint64, fill func(*binenc.Writer)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.Ended() {
		AppendFrame(&c.out, kind, number, fill)
		c.wakeLocked()
	}
}

// Extend is Send for a kind whose payloads may be joined. It adds to the last frame if that has the same kind and number, and still waits.
func (c *Conn) Extend(kind byte, number uint64, fill func(*binenc.Writer)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Ended() {
		return
	}
	start := len(c.out.B) - c.extensible
	if c.extensible == 0 || c.extensible >= joinedBytes || !hasHeader(c.out.B[start:], kind, number) {
		start = len(c.out.B)
		AppendFrame(&c.out, kind, number, nil)
	}
	fill(&c.out)
	sealFrame(c.out.B[start:])
	c.wakeLocked()
	c.extensible = len(c.out.B) - start
}

// Write queues whole frames that AppendFrame has made.
func (c *Conn) Write(frames []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Ended() {
		return 0, c.options.Lost
	}
	c.out.B = append(c.out.B, frames...)
	c.wakeLocked()
	return len(frames), nil
}

// wakeLocked follows each addition to c.out.
func (c *Conn) wakeLocked() {
	c.extensible = 0
	if grown := int64(len(c.out.B)) - c.counted; grown >= countStep {
		c.counted += grown
		c.options.Memory.Add(grown)
	}
	select {
	case c.wanted <- struct{}{}:
	default:
	}
}

func (c *Conn) write() {
	var frames []byte
	for {
		c.mu.Lock()
		frames, c.out.B = c.out.B, frames[:0]
		counted := c.counted
		c.writing, c.counted, c.extensible = len(frames) > 0, 0, 0
		c.mu.Unlock()
		if len(frames) == 0 {
			select {
			case <-c.wanted:
				continue
			case <-c.ctx.Done():
				return
			}
		}
		err := c.options.MayWrite()
		if err == nil {
			_, err = c.options.Stream.Write(frames)
		}
		c.options.Memory.Free(counted)
		if err != nil {
			c.end(err)
			return
		}
		if cap(frames) > 8*bufferBytes {
			frames = nil
		}
	}
}
