package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// An OfflineClient has been connected, and is not now.
type OfflineClient struct {
	Protocol string    `json:"protocol"`
	Name     string    `json:"name"`
	User     string    `json:"user"`
	Remote   string    `json:"remote"`
	LastSeen time.Time `json:"last_seen"`
	Reason   string    `json:"reason"`

	Refused     int64  `json:"refused"` // publishes, on its last connection
	LastRefusal string `json:"last_refusal,omitempty"`
}

// An OfflinePage is part of the list of offline clients.
type OfflinePage struct {
	Clients []OfflineClient `json:"clients"`
	Total   int             `json:"total"`
	Next    string          `json:"next"`
}

// A ClientDetail is all that is known about the clients with one name.
type ClientDetail struct {
	Name        string          `json:"name"`
	Connections []Connection    `json:"connections"`
	Disconnects []OfflineClient `json:"last_disconnects"`
	Backlogs    []ClientBacklog `json:"backlogs"`
}

// A ClientBacklog keeps a client's messages, also while it is away.
type ClientBacklog struct {
	Queue
	Filters []string `json:"filters"`
}

// A Packet is one line of a trace.
type Packet struct {
	Time      time.Time `json:"time"`
	Protocol  string    `json:"protocol"`
	Client    string    `json:"client"`
	Remote    string    `json:"remote"`
	Direction string    `json:"direction"`
	Text      string    `json:"text"`
}

// Trace follows a client's packets. It returns once the broker is tracing. Read it with NextPacket.
func (c *Client) Trace(ctx context.Context, client string) (*Stream, error) {
	return c.stream(ctx, http.MethodGet, Path(nil, "clients", client, "trace"), nil)
}

// NextPacket waits for a line of a trace.
func (s *Stream) NextPacket() (Packet, error) {
	var line struct {
		Packet
		Failure
	}
	if err := s.decoder.Decode(&line); err != nil {
		return Packet{}, fmt.Errorf("the connection to the broker ended: %w", err)
	}
	if line.Error != "" {
		return Packet{}, errors.New(line.Error)
	}
	return line.Packet, nil
}
