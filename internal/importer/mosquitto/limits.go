package mosquitto

import (
	"math"
	"regexp"
	"strconv"
	"time"

	"bridge/internal/config"
)

const (
	maxPayloadBytes = 1<<28 - 1
	day             = 24 * 60 * 60
)

var (
	expirationForm  = regexp.MustCompile(`^([1-9]\d{0,5})([hdwmy])$`)
	expirationUnits = map[string]int64{"h": 60 * 60, "d": day, "w": 7 * day, "m": 30 * day, "y": 365 * day}
)

func seconds(n int64) string {
	return config.FormatDuration(time.Duration(min(n, math.MaxUint32)) * time.Second)
}

// translateLimits carries over the limits that were set. Where Mosquitto used its default, Bridge uses its own.
func (im *Import) translateLimits() error {
	broker, mqtt := im.conf.broker, &im.document.MQTT
	if s := broker.take("max_inflight_messages"); s != nil {
		mqtt.MaxInflight = min(s.number(), math.MaxUint16)
		if mqtt.MaxInflight <= 0 {
			mqtt.MaxInflight = math.MaxUint16
		}
	}
	if n := broker.take("max_keepalive").number(); n > 0 {
		mqtt.MaxKeepAlive = seconds(min(n, math.MaxUint16))
	}
	if s := broker.take("sys_interval"); s.number() > 0 {
		mqtt.SysInterval = seconds(s.number())
	} else if s != nil {
		im.note(s.place, "sys_interval is left out: Bridge always keeps $SYS up to date; deny it to those who must not read it")
	}
	if s := broker.take("persistent_client_expiration"); s != nil {
		parts := expirationForm.FindStringSubmatch(s.value)
		if parts == nil {
			return s.errorf("persistent_client_expiration must be a number with h, d, w, m or y")
		}
		count, _ := strconv.ParseInt(parts[1], 10, 64) // it has at most six digits
		mqtt.SessionExpiry = seconds(count * expirationUnits[parts[2]])
	}
	im.translateMessageSize()
	im.translateQueueBounds()
	if len(im.listeners) == 1 && im.listeners[0].settings.peek("max_connections").number() > 0 {
		im.document.Limits.Connections = im.listeners[0].settings.take("max_connections").number()
	}
	return nil
}

func (im *Import) translateMessageSize() {
	size := int64(math.MaxInt64)
	if n := im.conf.broker.take("message_size_limit").number(); n > 0 {
		size = n
	}
	if s := im.conf.broker.take("max_packet_size"); s.number() > 0 {
		size = min(size, s.number())
		im.note(s.place, "max_packet_size has become limits.message_size, which counts only the payload")
	}
	if size != math.MaxInt64 {
		im.document.Limits.MessageSize = min(size, maxPayloadBytes)
	}
}

func (im *Import) translateQueueBounds() {
	bounds := queueEntry{Match: "mqtt:*"}
	for key, bound := range map[string]*int64{"max_queued_messages": &bounds.MaxMessages, "max_queued_bytes": &bounds.MaxBytes} {
		if s := im.conf.broker.take(key); s.number() > 0 {
			*bound = s.number()
			im.note(s.place, "past %s a session drops its oldest message, where Mosquitto dropped the newest; remove the rule to keep all", key)
		}
	}
	if bounds.MaxMessages+bounds.MaxBytes > 0 {
		im.document.Queues = []queueEntry{bounds}
	}
}
