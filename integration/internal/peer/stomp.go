package peer

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// stompClient speaks STOMP 1.2 in ActiveMQ's dialect.
type stompClient struct {
	socket
	in       *bufio.Reader
	requests requests
}

type frame struct {
	command string
	headers map[string]string
	body    []byte
}

var (
	escapeHeader   = strings.NewReplacer(`\`, `\\`, "\r", `\r`, "\n", `\n`, ":", `\c`)
	unescapeHeader = strings.NewReplacer(`\\`, `\`, `\r`, "\r", `\n`, "\n", `\c`, ":")

	looksEscaped  = regexp.MustCompile(`%(2C|25)`)
	toDestination = strings.NewReplacer("/", ".", ".", "/", ",", "%2C", "+", "*", "%2B", "+", "%23", "#")
	toTopic       = strings.NewReplacer(".", "/", "/", ".", "%2C", ",", "%25", "%", "+", "%2B", "#", "%23")
)

// Destination returns a as STOMP writes it.
func (a Address) Destination() string {
	if a.Queue {
		return "/queue/" + a.Name
	}
	return "/topic/" + toDestination.Replace(looksEscaped.ReplaceAllString(a.Name, "%25$1"))
}

func parseDestination(destination string) Address {
	if name, ok := strings.CutPrefix(destination, "/queue/"); ok {
		return Queue(name)
	}
	return Topic(toTopic.Replace(strings.TrimPrefix(destination, "/topic/")))
}

func dialSTOMP(c *Client, addr string) (s *stompClient, err error) {
	err = open(c, addr, func(conn socket) error {
		s = &stompClient{socket: conn, in: bufio.NewReader(conn)}
		return s.login()
	})
	return s, err
}

func (s *stompClient) login() error {
	connect := frame{command: "CONNECT", headers: map[string]string{"accept-version": "1.2", "host": "localhost"}}
	if s.client.options.Durable {
		connect.headers["client-id"] = s.client.options.Name
	}
	if o := s.client.options; o.User != "" {
		connect.headers["login"], connect.headers["passcode"] = o.User, o.Password
	}
	if err := s.put(connect); err != nil {
		return err
	}
	answer, err := s.decode()
	if err != nil {
		return err
	}
	if answer.command != "CONNECTED" {
		return answer.refusal()
	}
	s.client.repeat(s.read)
	return nil
}

func (f frame) refusal() error {
	return &Refusal{Code: f.command, Text: strings.TrimSpace(f.headers["message"] + " " + string(f.body))}
}

func (s *stompClient) put(f frame) error {
	out := []byte(f.command + "\n")
	if f.command == "SEND" {
		out = fmt.Appendf(out, "content-length:%d\n", len(f.body))
	}
	for name, value := range f.headers {
		if f.command != "CONNECT" {
			name, value = escapeHeader.Replace(name), escapeHeader.Replace(value)
		}
		out = fmt.Appendf(out, "%s:%s\n", name, value)
	}
	return s.write(fmt.Appendf(out, "\n%s\x00", f.body))
}

func (s *stompClient) decode() (frame, error) {
	f := frame{headers: map[string]string{}}
	for {
		line, err := s.in.ReadString('\n')
		if err != nil {
			return f, err
		}
		line = strings.TrimSuffix(line, "\n")
		if f.command == "" {
			f.command = line
			continue
		}
		if line == "" {
			break
		}
		name, value, _ := strings.Cut(line, ":")
		name = unescapeHeader.Replace(name)
		if _, repeated := f.headers[name]; !repeated {
			f.headers[name] = unescapeHeader.Replace(value)
		}
	}
	size, _ := strconv.Atoi(f.headers["content-length"])
	f.body = make([]byte, size)
	if _, err := io.ReadFull(s.in, f.body); err != nil {
		return f, err
	}
	rest, err := s.in.ReadString(0)
	f.body = append(f.body, strings.TrimSuffix(rest, "\x00")...)
	return f, err
}

func (s *stompClient) read() error {
	f, err := s.decode()
	if err != nil {
		return err
	}
	switch f.command {
	case "MESSAGE":
		s.client.deliver(f.delivery())
	case "RECEIPT":
		s.requests.answer(f.headers["receipt-id"], nil)
	default:
		return f.refusal()
	}
	return nil
}

func (f frame) delivery() Delivery {
	d := Delivery{Redelivered: f.headers["redelivered"] == "true", token: f.headers["ack"], Message: Message{
		To: parseDestination(f.headers["destination"]), Body: f.body, ContentType: f.headers["content-type"], Headers: f.headers,
	}}
	d.Attempts, _ = strconv.Atoi(f.headers["x-delivery-count"])
	if expires, _ := strconv.ParseInt(f.headers["expires"], 10, 64); expires > 0 {
		d.TTL = time.Until(time.UnixMilli(expires))
	}
	return d
}

func (s *stompClient) request(f frame, r *Receipt) *Receipt {
	f.headers["receipt"] = s.requests.add(r)
	_ = s.put(f)
	return r
}

func sendFrame(m Message) frame {
	headers := map[string]string{"destination": m.To.Destination()}
	if m.ContentType != "" {
		headers["content-type"] = m.ContentType
	}
	if m.TTL > 0 {
		headers["expires"] = strconv.FormatInt(time.Now().Add(m.TTL).UnixMilli(), 10)
	}
	if m.Transient {
		headers["persistent"] = "false"
	}
	if m.Retain {
		headers["retain"] = "true"
	}
	maps.Copy(headers, m.Headers)
	return frame{command: "SEND", headers: headers, body: m.Body}
}

func (s *stompClient) send(m Message, r *Receipt) { s.request(sendFrame(m), r) }

func (s *stompClient) subscribe(sub Subscription) error {
	headers := map[string]string{"id": sub.From.Destination(), "destination": sub.From.Destination(), "ack": "client-individual"}
	if sub.NoAck {
		headers["ack"] = "auto"
	}
	if sub.Since != "" {
		headers["since"] = sub.Since
	}
	if sub.Selector != "" {
		headers["selector"] = sub.Selector
	}
	if window := s.client.options.Window; window > 0 {
		headers["activemq.prefetchSize"] = strconv.Itoa(window)
	}
	if s.client.options.Durable && !sub.From.Queue {
		headers["activemq.subscriptionName"] = "main"
	}
	return s.request(frame{command: "SUBSCRIBE", headers: headers}, s.client.newReceipt()).Wait()
}

func (s *stompClient) backlog(Subscription) string { return "stomp:" + s.client.options.Name + "/main" }

func (s *stompClient) settle(d Delivery, v verdict) error {
	if d.token == "" {
		return nil
	}
	f := frame{command: "NACK", headers: map[string]string{"id": d.token}}
	switch v {
	case ack:
		f.command = "ACK"
	case nack:
		f.headers["requeue"] = "true"
	case reject:
		f.headers["requeue"], f.headers["reason"] = "false", d.Reason
	}
	return s.put(f)
}

// ping begins and aborts a transaction, for STOMP has no frame that does nothing.
func (s *stompClient) ping() error {
	_ = s.put(frame{command: "BEGIN", headers: map[string]string{"transaction": "ping"}})
	return s.request(frame{command: "ABORT", headers: map[string]string{"transaction": "ping"}}, s.client.newReceipt()).Wait()
}

func (s *stompClient) goodbye() {
	_ = s.request(frame{command: "DISCONNECT", headers: map[string]string{}}, s.client.newReceipt()).Wait()
}

// Post sends m and asks for no receipt, which only STOMP can for a persistent message.
func (c *Client) Post(m Message) error {
	s, ok := c.dialect.(*stompClient)
	if !ok {
		return errors.ErrUnsupported
	}
	return s.put(sendFrame(m))
}

// Commit acks and sends in one transaction, which only STOMP can.
func (c *Client) Commit(acks []Delivery, sends []Message) *Receipt {
	r := c.newReceipt()
	s, ok := c.dialect.(*stompClient)
	if !ok {
		r.answer(errors.ErrUnsupported)
		return r
	}
	frames := []frame{{command: "BEGIN", headers: map[string]string{}}}
	for _, d := range acks {
		frames = append(frames, frame{command: "ACK", headers: map[string]string{"id": d.token}})
	}
	for _, m := range sends {
		frames = append(frames, sendFrame(m))
	}
	for _, f := range frames {
		f.headers["transaction"] = "work"
		_ = s.put(f)
	}
	return s.request(frame{command: "COMMIT", headers: map[string]string{"transaction": "work"}}, r)
}
