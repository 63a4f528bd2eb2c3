package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"testing"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/admin/api"
)

func TestTruncatedTextStaysText(t *testing.T) {
	m := messageOf(operator.QueuedMessage{Message: &core.Message{Body: []byte("a€b")}}, 3)
	if m.Text == nil || *m.Text != "a" || !m.Truncated || m.Size != 5 {
		t.Errorf("got %+v, want the text a, truncated from 5 bytes", m)
	}
}

func TestRepeatedHeadersAreAllShown(t *testing.T) {
	m := messageOf(operator.QueuedMessage{Message: &core.Message{Headers: []core.Header{{Name: "k", Value: "1"}, {Name: "k", Value: "2"}}}}, 0)
	if m.Headers["k"] != "1" || len(m.HeaderList) != 2 {
		t.Errorf("got %v and %v, want the first value, and a list of both", m.Headers, m.HeaderList)
	}
}

func TestMessageWithAFarDeadlineCanBeShown(t *testing.T) {
	if _, err := json.Marshal(messageOf(operator.QueuedMessage{Message: &core.Message{Deadline: math.MaxInt64, Due: math.MinInt64}}, 0)); err != nil {
		t.Error(err)
	}
}

func TestSameLinkFailureGivesTheSameLabel(t *testing.T) {
	first := errorLabel("read tcp 127.0.0.1:40001->127.0.0.1:1883: connection reset")
	second := errorLabel("read tcp 127.0.0.1:40002->127.0.0.1:1883: connection reset")
	if want := "read tcp 127.0.0.1:1883: connection reset"; first != want || second != want {
		t.Errorf("got %q and %q, want %q", first, second, want)
	}
}

// FuzzDraft holds that a draft is refused as invalid, or gives a message whose body survives being shown.
func FuzzDraft(f *testing.F) {
	f.Add([]byte(`{"to":"topic:a/b","body":"é","headers":{"k":"v"},"ttl":"1s","retain":true}`))
	f.Add([]byte(`{"to":"queue:q","body_base64":"AP8="}`))
	f.Add([]byte(`{"to":"none"} x`))
	f.Fuzz(func(t *testing.T, text []byte) {
		messages, err := parseDrafts(text)
		if err != nil {
			if !errors.Is(err, core.ErrInvalid) {
				t.Fatalf("refused with %v, which is not ErrInvalid", err)
			}
			return
		}
		m := messages[0]
		line, err := json.Marshal(messageOf(operator.QueuedMessage{Message: m}, 0))
		var shown api.Message
		if err := errors.Join(err, json.Unmarshal(line, &shown)); err != nil || !bytes.Equal(shown.Bytes(), m.Body) {
			t.Fatalf("the body %q came back as %q: %v", m.Body, shown.Bytes(), err)
		}
	})
}
