package peer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	httpPipeline = 1000
	httpWindow   = 100
	pollWait     = "200ms" // a goodbye waits for the poll in flight, which may hold leases
)

// httpClient posts one message at a time, so that they keep their order. It
// takes from a queue through leases and from a topic by long polling.
type httpClient struct {
	client *Client
	base   string
	http   *http.Client
	alive  context.Context
	abort  context.CancelFunc
	posts  chan func() error

	polling sync.Mutex // held during a request for leases

	mu     sync.Mutex
	leases []string
}

type jsonMessage struct {
	Name        string
	Lease       string
	Body        string
	BodyBase64  []byte `json:"body_base64"`
	ContentType string `json:"content_type"`
	Headers     map[string]string
	Redelivered bool
	Attempts    int
	Expires     time.Time
}

type messagePage struct {
	Messages []jsonMessage
	Next     string
}

func (m jsonMessage) message() Message {
	return Message{
		To: parseNode(m.Name), Body: append(m.BodyBase64, m.Body...), ContentType: m.ContentType, Headers: m.Headers,
		TTL: max(0, time.Until(m.Expires)),
	}
}

func dialHTTP(c *Client, addr string) *httpClient {
	h := &httpClient{
		client: c, base: "http://" + addr, posts: make(chan func() error, httpPipeline),
		http: &http.Client{Timeout: Patience, Transport: &http.Transport{MaxIdleConnsPerHost: 4}},
	}
	h.alive, h.abort = context.WithCancel(context.Background())
	c.repeat(func() error {
		select {
		case post := <-h.posts:
			return post()
		case <-c.ended:
			return ErrClosed
		}
	})
	return h
}

func (h *httpClient) do(method, path string, header http.Header, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(h.alive, method, h.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if header != nil {
		request.Header = header
	}
	request.Header.Set("Accept", "application/json")
	if o := h.client.options; o.User != "" {
		request.SetBasicAuth(o.User, o.Password)
	}
	return exchange(h.http, request)
}

func (h *httpClient) page(method, path string) (page messagePage, err error) {
	text, err := h.do(method, path, nil, nil)
	if err != nil {
		return page, err
	}
	err = json.Unmarshal(text, &page)
	return page, err
}

func (a Address) path() string {
	if a.Queue {
		return "/queues/" + url.PathEscape(a.Name)
	}
	return "/topics/" + strings.ReplaceAll(url.PathEscape(a.Name), "%2F", "/")
}

func (h *httpClient) send(m Message, r *Receipt) {
	select {
	case h.posts <- func() error { return h.post(m, r) }:
	case <-h.client.ended:
	}
}

func (h *httpClient) post(m Message, r *Receipt) error {
	query, header := url.Values{}, http.Header{}
	if m.TTL > 0 {
		query.Set("ttl", fmt.Sprint(m.TTL.Milliseconds(), "ms"))
	}
	if m.Retain {
		query.Set("retain", "true")
	}
	if m.Transient {
		query.Set("persistent", "false")
	}
	if m.ContentType != "" {
		header.Set("Content-Type", m.ContentType)
	}
	for name, value := range m.Headers {
		query.Add("header", name+":"+value)
	}
	_, err := h.do(http.MethodPost, m.To.path()+"?"+query.Encode(), header, m.Body)
	if _, refused := errors.AsType[*Refusal](err); err != nil && !refused {
		return err
	}
	r.answer(err)
	return nil
}

func (h *httpClient) subscribe(s Subscription) error {
	if s.From.Queue {
		if _, err := h.lease(s.From.Name, "0s"); err != nil {
			return err
		}
		h.client.repeat(func() error {
			asked, err := h.lease(s.From.Name, pollWait)
			if !asked {
				time.Sleep(5 * time.Millisecond)
			}
			return err
		})
		return nil
	}
	query := "?wait=0s"
	if s.Since != "" {
		query += "&since=" + url.QueryEscape(s.Since)
	}
	page, err := h.page(http.MethodGet, s.From.path()+query)
	if err != nil {
		return err
	}
	for i := 0; s.Since != "" && i < len(page.Messages); i++ {
		h.client.deliver(Delivery{Message: page.Messages[i].message()})
	}
	h.client.repeat(func() error {
		h.client.awaitResume()
		page, err = h.page(http.MethodGet, s.From.path()+"?wait=10s&after="+url.QueryEscape(page.Next))
		for _, m := range page.Messages {
			h.client.deliver(Delivery{Message: m.message()})
		}
		return err
	})
	return nil
}

// lease fills the window, and reports whether it had room.
func (h *httpClient) lease(queue, wait string) (asked bool, err error) {
	h.client.awaitResume()
	h.polling.Lock()
	defer h.polling.Unlock()
	h.mu.Lock()
	room := cmp.Or(h.client.options.Window, httpWindow) - len(h.leases)
	h.mu.Unlock()
	if err := h.client.Err(); err != nil || room == 0 {
		return false, err
	}
	length := cmp.Or(h.client.options.Lease, 5*time.Minute)
	page, err := h.page(http.MethodPost, fmt.Sprintf("/leases?queue=%s&max=%d&wait=%s&for=%s", url.QueryEscape(queue), room, wait, length))
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, m := range page.Messages {
		h.leases = append(h.leases, m.Lease)
		d := Delivery{Message: m.message(), Redelivered: m.Redelivered, Attempts: m.Attempts, token: m.Lease}
		d.To = Queue(queue)
		h.client.deliver(d)
	}
	return true, err
}

func (h *httpClient) backlog(Subscription) string { return "" }

func (h *httpClient) settle(d Delivery, v verdict) (err error) {
	switch {
	case v == reject:
		return errors.ErrUnsupported
	case d.token == "":
		return nil
	case v == ack:
		_, err = h.do(http.MethodDelete, "/leases/"+d.token, nil, nil)
	default:
		_, err = h.do(http.MethodPost, "/leases/"+d.token+"/cancel", nil, nil)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.leases = slices.DeleteFunc(h.leases, func(lease string) bool { return lease == d.token })
	return err
}

// ping has nothing to wait for: each ack has had its answer.
func (h *httpClient) ping() error { return nil }

func (h *httpClient) goodbye() { h.client.end(ErrClosed) }

// cut gives the leases back at once, as would happen when they ran out.
func (h *httpClient) cut() {
	h.polling.Lock()
	defer h.polling.Unlock()
	h.mu.Lock()
	leases := slices.Clone(h.leases)
	h.mu.Unlock()
	for _, lease := range slices.Backward(leases) {
		_ = h.settle(Delivery{token: lease}, nack) // the broker may be gone, and its leases with it
	}
	h.abort()
	h.http.CloseIdleConnections()
}
