package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// A Client calls the admin API of one broker.
type Client struct {
	Server         string // such as http://127.0.0.1:8161
	User, Password string
	HTTP           *http.Client
}

// A RefusalError is an answer that is not a success.
type RefusalError struct {
	Status  int
	Failure Failure
}

func (r *RefusalError) Error() string { return r.Failure.Error }

// Path joins segments into a path under /api/v1, escaping each, and adds the parameters that are not empty.
func Path(query url.Values, segments ...string) string {
	escaped := []string{"/api/v1"}
	for _, segment := range segments {
		if strings.Trim(segment, ".") == "" { // a proxy would read it as this folder, or as its parent
			escaped = append(escaped, strings.Repeat("%2E", len(segment)))
		} else {
			escaped = append(escaped, url.PathEscape(segment))
		}
	}
	path := strings.Join(escaped, "/")
	given := url.Values{}
	for name, values := range query {
		if len(values) > 1 || query.Get(name) != "" {
			given[name] = values
		}
	}
	if len(given) > 0 {
		path += "?" + given.Encode()
	}
	return path
}

// Call sends body as JSON and decodes the answer into answer. Either may be nil.
func (c *Client) Call(ctx context.Context, method, path string, body, answer any) error {
	var content []byte
	if body != nil {
		var err error
		if content, err = json.Marshal(body); err != nil {
			return err
		}
	}
	response, err := c.Open(ctx, method, path, bytes.NewReader(content))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if answer == nil {
		return nil
	}
	if err := json.NewDecoder(response.Body).Decode(answer); err != nil {
		return fmt.Errorf("cannot read the answer of %s: %w", c.Server, err)
	}
	return nil
}

// Open sends a request and returns the answer if it is a success. The caller closes its body.
func (c *Client) Open(ctx context.Context, method, path string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.Server+path, body)
	if err != nil {
		return nil, err
	}
	// A body of unknown length may never end, and a server that kept the connection would wait for that before it refuses.
	request.Close = body != nil && request.GetBody == nil
	if c.User != "" {
		request.SetBasicAuth(c.User, c.Password)
	}
	response, err := c.HTTP.Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the admin listener at %s: %w", c.Server, errors.Unwrap(err))
	}
	if response.StatusCode/100 == 2 {
		return response, nil
	}
	defer response.Body.Close()
	var failure Failure
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&failure) != nil || failure.Error == "" {
		failure.Error = fmt.Sprintf("%s answered %s; is it the admin listener?", c.Server, response.Status)
	}
	return nil, &RefusalError{Status: response.StatusCode, Failure: failure}
}

// A Batch is messages that are published with one request, and so wait for the disk once.
type Batch struct {
	drafts bytes.Buffer
	count  int
}

// Add appends a message, and reports whether there is room for more.
func (b *Batch) Add(d Draft) (room bool) {
	encoder := json.NewEncoder(&b.drafts)
	encoder.SetEscapeHTML(false) // which would make markup up to six times as long
	_ = encoder.Encode(d)        // a Draft holds nothing that JSON cannot
	b.count++
	return b.drafts.Len() < 256<<10
}

// Publish empties b, and returns how many of its messages are safe.
func (c *Client) Publish(ctx context.Context, b *Batch) (published int, err error) {
	sent := *b
	*b = Batch{}
	response, err := c.Open(ctx, http.MethodPost, Path(nil, "messages"), &sent.drafts)
	if refusal, ok := errors.AsType[*RefusalError](err); ok {
		return refusal.Failure.Published, err
	} else if err != nil {
		return 0, err
	}
	return sent.count, response.Body.Close()
}

// A Stream is messages as they arrive.
type Stream struct {
	body    io.ReadCloser
	decoder *json.Decoder
	acks    *io.PipeWriter // nil on a tail
}

// Tail subscribes to filters. It returns once the subscription holds.
func (c *Client) Tail(ctx context.Context, filters []string, selector, since string) (*Stream, error) {
	return c.stream(ctx, http.MethodGet, Path(url.Values{"filter": filters, "selector": {selector}, "since": {since}}, "tail"), nil)
}

// Consume takes messages from a queue. What is not acked when the stream ends goes back.
func (c *Client) Consume(ctx context.Context, queue, selector string, prefetch int) (*Stream, error) {
	requestBody, acks := io.Pipe()
	query := url.Values{"selector": {selector}, "prefetch": {strconv.Itoa(prefetch)}}
	// The transport does not give up on a request while it waits for more of the body.
	context.AfterFunc(ctx, func() { acks.CloseWithError(ctx.Err()) })
	s, err := c.stream(ctx, http.MethodPost, Path(query, "queues", queue, "consume"), requestBody)
	if err != nil {
		acks.CloseWithError(err)
		return nil, err
	}
	s.acks = acks
	return s, nil
}

func (c *Client) stream(ctx context.Context, method, path string, body io.Reader) (*Stream, error) {
	response, err := c.Open(ctx, method, path, body) //nolint:bodyclose // Stream.Close does
	if err != nil {
		return nil, err
	}
	return &Stream{body: response.Body, decoder: json.NewDecoder(response.Body)}, nil
}

// Next waits for a message.
func (s *Stream) Next() (Message, error) {
	var line struct {
		Message
		Failure
	}
	if err := s.decoder.Decode(&line); err != nil {
		return Message{}, fmt.Errorf("the connection to the broker ended: %w", err)
	}
	if line.Error != "" {
		return Message{}, errors.New(line.Error)
	}
	return line.Message, nil
}

// Ack settles a message from a queue. On a tail it does nothing.
func (s *Stream) Ack(m Message) error {
	if s.acks == nil {
		return nil
	}
	_, err := io.WriteString(s.acks, m.ID+"\n")
	return err
}

// Close ends the stream. On a queue it waits until the broker has read every ack.
func (s *Stream) Close() error {
	var err error
	if s.acks != nil {
		s.acks.CloseWithError(io.EOF)
		_, err = io.Copy(io.Discard, s.body)
	}
	return errors.Join(err, s.body.Close())
}
