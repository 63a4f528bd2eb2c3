package mapping

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"bridge/core"
)

// ShortestTTL stands for RabbitMQ's TTL of 0, with which a message still reaches a consumer that is waiting.
const ShortestTTL = 50 * time.Millisecond

// longestTTL is RabbitMQ's.
const longestTTL = 10 * 365 * 24 * time.Hour

// TTL returns the duration for a number of milliseconds, or false if RabbitMQ would refuse that.
func TTL(milliseconds int64) (time.Duration, bool) {
	return cmp.Or(time.Duration(milliseconds)*time.Millisecond, ShortestTTL), milliseconds >= 0 && milliseconds <= longestTTL.Milliseconds()
}

// ApplyQueueArguments sets the terms that RabbitMQ's queue arguments stand for. Each value is an int64, a string or
// a bool. It refuses an argument that would change the queue's behaviour there and has no counterpart.
// One that RabbitMQ does not know, or that only tunes its storage, changes nothing.
func ApplyQueueArguments(terms *core.QueueTerms, arguments map[string]any) error {
	for _, name := range slices.Sorted(maps.Keys(arguments)) { // x-overflow thus comes after the lengths, and a key after its exchange
		if problem := applyQueueArgument(terms, name, arguments[name]); problem != "" {
			return fmt.Errorf("%w arg '%s' for queue %.200q: %s", core.ErrInvalid, name, terms.Name, problem)
		}
	}
	return nil
}

// applyQueueArgument returns what is wrong with the argument, or "".
func applyQueueArgument(t *core.QueueTerms, name string, value any) (problem string) {
	text, isText := value.(string)
	switch name {
	case "x-message-ttl", "x-expires", "x-max-length", "x-max-length-bytes", "x-max-priority", "x-delivery-limit":
		n, whole := value.(int64)
		if !whole {
			return "write a whole number"
		}
		return applyNumber(t, name, n)
	case "x-overflow":
		overflow := map[string]core.Overflow{"drop-head": core.DropOldest, "reject-publish": core.Reject, "reject-publish-dlx": core.Reject}[text]
		if overflow == "" {
			return "write drop-head, reject-publish or reject-publish-dlx"
		}
		t.Rule.WhenFull, t.Length.DeadLettersRefused = &overflow, text == "reject-publish-dlx"
	case "x-dead-letter-exchange":
		if !isText {
			return "write the name of an exchange"
		}
		namespace, _ := core.SplitNamespace(t.Name)
		t.DeadLetters = &core.DeadLetterExchange{Exchange: namespace.Name(text)}
	case "x-dead-letter-routing-key":
		if !isText || t.DeadLetters == nil {
			return "write a routing key, and x-dead-letter-exchange too"
		}
		t.DeadLetters.Key = &text
	case "x-single-active-consumer":
		single, isBool := value.(bool)
		if !isBool {
			return "write true or false"
		}
		if single {
			t.Rule.Router = new(core.Exclusive)
		}
	case "x-queue-type":
		if text != "classic" && text != "quorum" {
			return "write classic or quorum; there are no streams"
		}
		t.ShowsAttempts = text == "quorum"
	case "x-max-age", "x-consumer-timeout", "x-message-deduplication":
		return "Bridge does not have it"
	default:
		if strings.HasPrefix(name, "x-stream-") {
			return "there are no streams"
		}
	}
	return ""
}

func applyNumber(t *core.QueueTerms, name string, n int64) (problem string) {
	duration, isDuration := TTL(n)
	switch {
	case name == "x-delivery-limit":
		t.Rule.MaxDeliveries = new(min(max(n, -1), math.MaxUint16-1) + 1) // It counts redeliveries, and -1 is no limit.
	case name == "x-message-ttl" && isDuration:
		t.Rule.TTL = &duration
	case name == "x-expires" && isDuration && n > 0:
		t.Expires = duration
	case name == "x-max-priority" && n >= 0 && n <= math.MaxUint8:
		t.MaxPriority = uint8(n)
	case strings.HasPrefix(name, "x-max-length") && n >= 0:
		applyLength(t, n, name == "x-max-length-bytes")
	default:
		return fmt.Sprintf("%d is out of range", n)
	}
	return ""
}

func applyLength(t *core.QueueTerms, n int64, inBytes bool) {
	t.Rule.WhenFull, t.Length.ReadyOnly = new(core.DropOldest), true
	switch {
	case n == 0:
		t.Rule.MaxMessages, t.Length.Zero = new(int64(1)), true
	case inBytes:
		t.Rule.MaxBytes = &n
	default:
		t.Rule.MaxMessages = &n
	}
}
