package api

import "time"

// A Blockage is one cause for which publishers wait.
type Blockage struct {
	Cause      string `json:"cause"`
	Queue      string `json:"queue,omitempty"`
	Publishers int64  `json:"publishers"`
}

// A Sample is a few of the broker's totals at one time.
type Sample struct {
	Time     time.Time `json:"time"`
	Received int64     `json:"received"`
	Sent     int64     `json:"sent"`
	Memory   int64     `json:"memory"`
	Store    int64     `json:"store"`
	Temp     int64     `json:"temp"`
}

// Samples are those of the last hour, oldest first.
type Samples struct {
	Samples []Sample `json:"samples"`
}

// A Concern is one thing that needs an operator's attention.
type Concern struct {
	Kind   string `json:"kind"`
	Name   string `json:"name,omitempty"` // of the node, link, queue or limit
	Urgent bool   `json:"urgent"`
	Text   string `json:"text"`
}

// Attention is all that needs it, the urgent first.
type Attention struct {
	Concerns []Concern `json:"concerns"`
}
