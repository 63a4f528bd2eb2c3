package deadstore

import (
	"fmt"
	"iter"
	"strconv"

	"bridge/core"
)

// The headers of a letter that holds only a part of its message.
const (
	partOfHeader = "dead-part-of"
	offsetHeader = "dead-offset"
	sizeHeader   = "dead-size" // of the whole body; only the last part has it
)

// A Part says where a piece of a body belongs.
type Part struct {
	Of     string // the same for all parts of one message
	Offset int
	Last   bool
}

// Parts returns the letters for a message that the limits have refused, and that holds p of its body. Each has
// at most size bytes. Headers that the limits refuse go before the body, one on a line. A message that needs
// neither has one ordinary letter.
func Parts(c core.DeadMessage, p Part, size int, limits *core.Limits) iter.Seq[*core.Message] {
	return func(yield func(*core.Message) bool) {
		body, whole := c.Message.Body, p.Offset == 0 && p.Last
		c.Message = c.Message.Copy()
		c.Message.Body = nil
		if limits.CheckMessage(partLetter(c, Part{Of: p.Of, Offset: p.Offset + len(body), Last: true}, nil)) != nil {
			if p.Offset == 0 {
				body, whole = append(headerLines(c.Message), body...), false
			} else {
				p.Offset += len(headerLines(c.Message))
			}
			c.Message = &core.Message{To: c.Message.To, Guarantee: c.Message.Guarantee}
		}
		if whole && len(body) <= size {
			c.Message.Body = body
			yield(Letter(c))
			return
		}
		for last := p.Last; ; {
			n := min(size, len(body))
			p.Last = last && n == len(body)
			if !yield(partLetter(c, p, body[:n])) || n == len(body) {
				return
			}
			body, p.Offset = body[n:], p.Offset+n
		}
	}
}

func partLetter(c core.DeadMessage, p Part, body []byte) *core.Message {
	letter := Letter(c)
	letter.Body = append([]byte(nil), body...) // or each part would keep all the others in memory
	letter.UTF8 = false                        // a part may end within a character
	letter.Headers = append(letter.Headers, core.Header{Name: partOfHeader, Value: p.Of}, core.Header{Name: offsetHeader, Value: strconv.Itoa(p.Offset)})
	if p.Last {
		letter.Headers = append(letter.Headers, core.Header{Name: sizeHeader, Value: strconv.Itoa(p.Offset + len(body))})
	}
	return letter
}

// headerLines returns m's headers as HTTP writes them.
func headerLines(m *core.Message) (text []byte) {
	for _, h := range []core.Header{{Name: "content-type", Value: m.ContentType}, {Name: "correlation-id", Value: m.CorrelationID}, {Name: "reply-to", Value: m.ReplyTo.Name}} {
		if h.Value != "" {
			text = fmt.Appendf(text, "%s: %s\n", h.Name, h.Value)
		}
	}
	for _, h := range m.Headers {
		text = fmt.Appendf(text, "%s: %s\n", h.Name, h.Value)
	}
	return append(text, '\n')
}

func isPart(m *core.Message) bool {
	_, is := m.Header(partOfHeader)
	return is
}
