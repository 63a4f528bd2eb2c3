package format

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"bridge/core"
	"bridge/internal/jsonbody"
)

// maxTreeBytes bounds the objects and arrays that a format takes from one body. They cost many times their size.
const maxTreeBytes = 1 << 20

var (
	errNotJSON   = errors.New("the body is not JSON")
	errLargeTree = fmt.Errorf("the objects and arrays that the format reads have more than %d bytes", maxTreeBytes)
)

var messageFields = []string{"Topic", "Text", "JSON", "Headers", "Time"}

// An input is the message as a format sees it. Each part is made when the format first asks for it.
type input struct {
	message *core.Message
	text    func(*core.Message) string
	reads   *reads

	madeText    string
	madeJSON    any
	madeHeaders map[string]any
}

// Topic is, for a message in a queue, the topic that it came from, if any.
func (in *input) Topic() string {
	if in.message.To.Queue {
		return in.message.OriginalDestination().Name
	}
	return in.message.To.Name
}

func (in *input) Time() time.Time { return in.message.Time.Time() }
func (in *input) String() string  { return in.Text() }

func (in *input) Text() string {
	if in.madeText == "" {
		in.madeText = in.text(in.message)
	}
	return in.madeText
}

func (in *input) Headers() map[string]any {
	if in.madeHeaders == nil {
		in.madeHeaders = make(map[string]any, len(in.message.Headers))
		for _, h := range slices.Backward(in.message.Headers) {
			in.madeHeaders[h.Name] = h.Value
		}
	}
	return in.madeHeaders
}

func (in *input) JSON() (value any, err error) {
	if in.madeJSON == nil {
		in.madeJSON, err = in.readJSON()
	}
	return in.madeJSON, err
}

// readJSON leaves out the keys that the format does not name.
func (in *input) readJSON() (any, error) {
	text := jsonbody.Text(in.message.Body)
	if !jsonbody.Valid(text) {
		return nil, errNotJSON
	}
	body := gjson.Parse(text)
	room := maxTreeBytes
	if in.reads.whole || !body.IsObject() {
		return valueOf(body, &room)
	}
	object := make(map[string]any, len(in.reads.keys))
	for key, member := range body.AllRaw() {
		if !slices.Contains(in.reads.keys, key) || object[key] != nil {
			continue
		}
		value, err := valueOf(gjson.Parse(member), &room)
		if err != nil {
			return nil, err
		}
		object[key] = value
		if len(object) == len(in.reads.keys) {
			break
		}
	}
	return object, nil
}

// lacksAllKeys reports whether the body is of another kind than the format was written for.
func (in *input) lacksAllKeys() bool {
	object, ok := in.madeJSON.(map[string]any)
	has := func(key string) bool { return object[key] != nil }
	return ok && len(in.reads.keys) > 0 && !slices.ContainsFunc(in.reads.keys, has)
}

func valueOf(r gjson.Result, room *int) (any, error) {
	switch r.Type {
	case gjson.Null:
		return null(nil), nil
	case gjson.String:
		return r.Str, nil
	case gjson.Number:
		return numberFrom(r.Raw), nil
	case gjson.True, gjson.False:
		return r.Bool(), nil
	}
	*room -= len(r.Raw)
	if *room < 0 {
		return nil, errLargeTree
	}
	decoder := json.NewDecoder(strings.NewReader(r.Raw))
	decoder.UseNumber()
	var tree any
	err := decoder.Decode(&tree)
	return adopt(tree), err
}

// adopt gives the numbers and nulls in a decoded tree the types of this package.
func adopt(tree any) any {
	switch t := tree.(type) {
	case nil:
		return null(nil)
	case json.Number:
		return numberFrom(t.String())
	case []any:
		for i, element := range t {
			t[i] = adopt(element)
		}
	case map[string]any:
		for key, member := range t {
			t[key] = adopt(member)
		}
	}
	return tree
}
