package amqp

import (
	"math"

	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/mapping"
)

func readQueueArguments(terms *core.QueueTerms, table codec.Table) error {
	arguments := make(map[string]any)
	for name, v := range table.All {
		switch n, whole := v.Int(); {
		case whole:
			arguments[name] = n
		case v.Type == codec.String:
			arguments[name] = v.Data
		case v.Type == codec.Boolean:
			arguments[name] = v.True()
		default:
			arguments[name] = v
		}
	}
	return mapping.ApplyQueueArguments(terms, arguments)
}

// alternateOf returns the core's name for the alternate exchange among an exchange's arguments, or "".
func (ch *channel) alternateOf(arguments codec.Table) (string, error) {
	v, present := arguments.Get("alternate-exchange")
	switch {
	case !present:
		return "", nil
	case v.Type != codec.String || v.Data == core.DefaultExchange:
		return "", raise(preconditionFailed, "invalid arg 'alternate-exchange': write the name of an exchange other than the default one")
	}
	return ch.namespace.Name(v.Data), nil
}

// priorityOf returns a consumer's x-priority, and refuses the arguments that only RabbitMQ's streams have.
func priorityOf(arguments codec.Table) (priority int, err error) {
	for name, v := range arguments.All {
		switch name {
		case "x-priority":
			n, whole := v.Int()
			if !whole {
				return 0, raise(preconditionFailed, "invalid arg 'x-priority': write a whole number")
			}
			priority = int(min(max(n, math.MinInt32), math.MaxInt32))
		case "x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered":
			return 0, raise(preconditionFailed, "invalid arg '%s': there are no streams", name)
		}
	}
	return priority, nil
}
