package api

import "time"

// A TopicRow is a topic, or a branch that stands for all the topics whose names start with its own.
type TopicRow struct {
	Name   string    `json:"name"`
	Topics int       `json:"topics,omitempty"` // only in a branch
	Rate   float64   `json:"rate"`             // messages a second
	Last   LastValue `json:"last,omitzero"`
}

// A LastValue is the start of a topic's newest message.
type LastValue struct {
	Payload
	Size      int       `json:"size"`
	Truncated bool      `json:"truncated,omitempty"`
	Time      time.Time `json:"time"`
	Retained  bool      `json:"retained,omitempty"`
}

// A TopicRowPage is part of what the topic explorer shows.
type TopicRowPage struct {
	Rows    []TopicRow `json:"rows"`
	Total   int        `json:"total"`
	Next    string     `json:"next"`
	Watched float64    `json:"watched_seconds"`
	Partial bool       `json:"partial,omitempty"`
}
