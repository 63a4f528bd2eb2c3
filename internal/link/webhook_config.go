package link

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"golang.org/x/net/http/httpguts"
)

// maxBatch bounds the messages in one request.
const maxBatch = 10_000

// ownHeaders are those of a request that only the webhook may set.
var ownHeaders = []string{"Connection", "Content-Length", "Transfer-Encoding", topicHeader, idempotencyHeader}

var (
	errNotForWebhooks  = errors.New("a webhook does not take this key")
	errOnlyForWebhooks = errors.New("only a webhook takes this key: give an http:// or https:// url")
)

// checkWebhook refuses the keys that mean nothing to this kind of link, and reads a webhook's own.
func (s *settings) checkWebhook(errs *keyErrors) {
	refuse := func(key string, given bool, why error) {
		if given {
			errs.add(key, why)
		}
	}
	if !s.webhook {
		refuse("headers", len(s.Headers) > 0, errOnlyForWebhooks)
		refuse("batch", s.Batch != 0, errOnlyForWebhooks)
		return
	}
	refuse("version", s.Version != "", errNotForWebhooks)
	refuse("client_id", s.ClientID != "", errNotForWebhooks)
	refuse("alpn", s.ALPN != "", errNotForWebhooks)
	refuse("keepalive", s.KeepAlive != 0, errNotForWebhooks)
	refuse("in", len(s.In) > 0, errors.New("a webhook only sends; to receive over HTTP, let the sender post to the http listener"))
	for i, m := range s.Out {
		key := fmt.Sprintf("out[%d].", i)
		refuse(key+"remote", m.Remote != "", errNotForWebhooks)
		refuse(key+"qos", m.QoS != "", errNotForWebhooks)
		refuse(key+"retain", m.Retain != nil, errNotForWebhooks)
	}
	s.batch = int(cmp.Or(s.Batch, 1))
	refuse("batch", s.Batch < 0 || s.Batch > maxBatch, fmt.Errorf("write a number from 1 to %d", maxBatch))
	s.header = http.Header{}
	for _, name := range slices.Sorted(maps.Keys(s.Headers)) {
		errs.add("headers."+name, s.checkHeader(name, s.Headers[name]))
		s.header.Set(name, s.Headers[name])
	}
}

// checkHeader never quotes the value, which may be a token.
func (s *settings) checkHeader(name, value string) error {
	canonical := http.CanonicalHeaderKey(name)
	switch {
	case !httpguts.ValidHeaderFieldName(name):
		return errors.New("this is not the name of an HTTP header")
	case !httpguts.ValidHeaderFieldValue(value):
		return errors.New("it holds a line break or another control character")
	case slices.Contains(ownHeaders, canonical):
		return errors.New("the webhook sets this header itself")
	case canonical == "Authorization" && slices.ContainsFunc(s.endpoints, endpoint.hasLogin):
		return errors.New("give this header, or a username and a password, not both")
	}
	return nil
}
