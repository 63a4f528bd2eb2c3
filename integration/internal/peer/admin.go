package peer

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Admin is an admin listener. If it asks for a login, Addr starts with that.
type Admin struct {
	Addr   string
	others []string // the nodes whose metrics count too
}

// QueueStats are a queue's counters.
type QueueStats struct {
	Name                                   string
	Ready, Delayed, Unacked, Bytes         int
	Consumers                              int
	Failed                                 int `json:"held"` // of the delayed
	Enqueued, Acked, Purged, Dead, Dropped int
	LastPurge                              struct{ Time time.Time } `json:"last_purge"`
}

// Held returns how many messages the queue still has.
func (s QueueStats) Held() int { return s.Ready + s.Delayed + s.Unacked }

// AddsUp reports whether each message that entered is counted exactly once.
func (s QueueStats) AddsUp() bool {
	return s.Enqueued == s.Held()+s.Acked+s.Purged+s.Dead+s.Dropped
}

// A PurgeReport is the answer to a purge.
type PurgeReport struct {
	Purged, Unacked int
	DeadPurged      int `json:"dead_purged"`
}

// A Gauge is the use of one broker limit, in bytes.
type Gauge struct{ Used, Limit int64 }

// Usage holds the broker's gauges.
type Usage struct{ Memory, Store, Temp Gauge }

func queuePath(name string) string { return "/api/v1/queues/" + url.PathEscape(name) }

// Queue returns the counters of a named queue or a backlog.
func (a Admin) Queue(name string) (QueueStats, error) {
	return call[QueueStats](a, http.MethodGet, queuePath(name), "")
}

// Queues returns the counters of the first thousand queues.
func (a Admin) Queues() ([]QueueStats, error) {
	page, err := call[struct{ Queues []QueueStats }](a, http.MethodGet, "/api/v1/queues?limit=1000", "")
	return page.Queues, err
}

// Declare sets a queue's rule, given as JSON.
func (a Admin) Declare(name, rule string) error {
	_, err := a.Do(http.MethodPut, queuePath(name), rule)
	return err
}

// DeclareTopic sets a topic filter's rule, given as JSON.
func (a Admin) DeclareTopic(filter, rule string) error {
	_, err := a.Do(http.MethodPut, "/api/v1/topics/"+url.PathEscape(filter), rule)
	return err
}

// Browse returns the first thousand messages that wait in a queue.
func (a Admin) Browse(name string) ([]Message, error) {
	page, err := call[messagePage](a, http.MethodGet, queuePath(name)+"/messages?limit=1000", "")
	messages := make([]Message, len(page.Messages))
	for i, m := range page.Messages {
		messages[i] = m.message()
	}
	return messages, err
}

// Purge purges a queue. The query may be nil.
func (a Admin) Purge(name string, query url.Values) (PurgeReport, error) {
	return call[PurgeReport](a, http.MethodPost, queuePath(name)+"/purge?"+query.Encode(), "")
}

// PurgeTopic clears the retained messages and the history under filter.
func (a Admin) PurgeTopic(filter string) error {
	_, err := a.Do(http.MethodPost, "/api/v1/topics/"+url.PathEscape(filter)+"/purge", "")
	return err
}

// Redrive sends a dead store's letters back, and returns how many.
func (a Admin) Redrive(name string) (int, error) {
	report, err := call[struct{ Redriven int }](a, http.MethodPost, queuePath(name)+"/redrive", "")
	return report.Redriven, err
}

// Usage returns the broker's gauges.
func (a Admin) Usage() (Usage, error) { return call[Usage](a, http.MethodGet, "/api/v1/usage", "") }

// Stats are the broker's totals.
type Stats struct {
	Blocked       int
	Queues        int
	Dropped       map[string]int
	LargeBacklogs []struct {
		Name, Rule string
		Blocking   bool
	} `json:"large_backlogs"`
}

// Stats returns the broker's totals.
func (a Admin) Stats() (Stats, error) { return call[Stats](a, http.MethodGet, "/api/v1/stats", "") }

// Metric returns the sum of the series whose name and labels start with prefix.
func (a Admin) Metric(prefix string) (float64, error) {
	var text []byte
	for _, addr := range append([]string{a.Addr}, a.others...) {
		own, err := Admin{Addr: addr}.Do(http.MethodGet, "/metrics", "")
		if err != nil {
			return 0, err
		}
		text = append(text, own...)
	}
	sum, err := 0.0, fmt.Errorf("no metric starts with %s", prefix)
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, prefix) {
			var value float64
			value, err = strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum += value
		}
	}
	return sum, err
}

// Do makes any request and returns the answer's body. A status above 299 is a *Refusal.
func (a Admin) Do(method, path, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(context.Background(), method, "http://"+a.Addr+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Close = true // the broker may be another process by the next request
	return exchange(&http.Client{Timeout: Patience}, request)
}

func call[T any](a Admin, method, path, body string) (answer T, err error) {
	text, err := a.Do(method, path, body)
	if err != nil {
		return answer, err
	}
	err = json.Unmarshal(text, &answer)
	return answer, err
}

func exchange(client *http.Client, request *http.Request) ([]byte, error) {
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode > 299 {
		err = &Refusal{Code: strconv.Itoa(response.StatusCode), Text: strings.TrimSpace(string(body))}
	}
	return body, err
}
