package api

import (
	"bytes"
	"time"
	"unicode/utf8"
)

// A Payload is a body: text if it is text, else base64.
type Payload struct {
	Text   *string `json:"body,omitempty"`
	Binary []byte  `json:"body_base64,omitempty"`
}

// NewPayload returns the form that carries body without loss.
func NewPayload(body []byte) Payload {
	if utf8.Valid(body) && bytes.IndexByte(body, 0) < 0 {
		return Payload{Text: new(string(body))}
	}
	return Payload{Binary: body}
}

// Bytes returns the body.
func (p Payload) Bytes() []byte {
	if p.Text != nil {
		return []byte(*p.Text)
	}
	return p.Binary
}

// A Header is one name and value.
type Header struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// A Message is one that the broker holds or delivers.
type Message struct {
	ID      string            `json:"id"` // text, because JavaScript's numbers cannot hold every id
	Name    string            `json:"name"`
	Headers map[string]string `json:"headers"`
	Payload

	HeaderList    []Header  `json:"header_list,omitempty"` // only if a name repeats
	Source        string    `json:"source"`                // where its sender sent it
	Size          int       `json:"size"`
	Truncated     bool      `json:"truncated,omitempty"`
	Time          time.Time `json:"time"`
	Expires       time.Time `json:"expires,omitzero"`
	Due           time.Time `json:"due,omitzero"`
	ContentType   string    `json:"content_type,omitempty"`
	ReplyTo       string    `json:"reply_to,omitempty"`
	CorrelationID string    `json:"correlation_id,omitempty"`
	Group         string    `json:"group,omitempty"`
	Priority      int       `json:"priority"`
	Attempts      int       `json:"attempts"`
	Persistent    bool      `json:"persistent"`
	Retained      bool      `json:"retained,omitempty"`
	Skipped       int64     `json:"skipped,omitempty"`
}

// A MessagePage is part of a queue.
type MessagePage struct {
	Messages []Message `json:"messages"`
	Next     string    `json:"next"`
}

// A Draft is a message to publish.
type Draft struct {
	To string `json:"to"`
	Payload
	Headers     map[string]string `json:"headers,omitempty"`
	HeaderList  []Header          `json:"header_list,omitempty"` // after Headers; a name may repeat
	ContentType string            `json:"content_type,omitempty"`
	TTL         string            `json:"ttl,omitempty"`
	Retain      bool              `json:"retain,omitempty"`
	Persistent  *bool             `json:"persistent,omitempty"`
}
