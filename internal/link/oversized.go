package link

import (
	"bytes"
	"fmt"

	"bridge/core"
	"bridge/internal/stompframe"
	"bridge/internal/transport"
)

// mostPartBytes bounds the memory that a message of any size takes on its way to the dead store.
const mostPartBytes = 1 << 20

// A part says which piece of its message's body a frame holds.
type part struct {
	of     string // the same for all parts of one message
	offset int
	last   bool
}

// An oversized is a message past limits.message_size, whose body is being read a part at a time.
type oversized struct {
	head   frame // with as much of the body as has been read already
	left   int   // bytes, or stompframe.UntilNUL
	limits *core.Limits
	part   part
}

func partBytes(limits *core.Limits) int {
	if limits.MessageSize == 0 {
		return mostPartBytes
	}
	return int(min(limits.MessageSize, mostPartBytes))
}

// read returns the next part.
func (o *oversized) read(r *transport.Reader) (frame, error) {
	body := o.head.message.Body
	o.head.message.Body = nil
	for size := partBytes(o.limits); o.left != 0 && len(body) < size; {
		if _, err := r.Peek(1); err != nil {
			return frame{}, err
		}
		piece := o.next(r.Buffered(), size-len(body))
		body = append(body, piece...)
		r.Discard(len(piece))
	}
	f := o.head
	f.message = f.message.Copy()
	f.message.Body = body
	f.malformed = fmt.Errorf("%w: limits.message_size is %d", core.ErrTooLarge, o.limits.MessageSize)
	if o.part.of == "" {
		o.part.of = partsName(f.message, o.left)
	}
	o.part.last = o.left == 0
	f.part = new(o.part)
	o.part.offset += len(body)
	return f, nil
}

// next returns up to most of the buffered bytes, as far as they are the body's, and counts them as read.
func (o *oversized) next(buffered []byte, most int) []byte {
	piece := buffered[:min(len(buffered), most)]
	if o.left != stompframe.UntilNUL {
		piece = piece[:min(len(piece), o.left)]
		o.left -= len(piece)
		return piece
	}
	piece, _, ends := bytes.Cut(piece, []byte{0})
	if ends {
		o.left = 0
	}
	return piece
}

// partsName names a message by its start and by how much follows that, so that it has the same name if it comes again.
func partsName(start *core.Message, left int) string {
	return digest(fmt.Sprint(start.To, " ", left), start.Body)
}
