package codec

import (
	"bytes"
	"strings"
	"unicode"

	"github.com/mochi-mqtt/server/v2/packets"
)

const maxReasonBytes = 400

// A Peer is what a client said, in its CONNECT, about the packets that it takes.
// Its methods return packets that keep to it. Each why is a reason string, or "".
type Peer struct {
	MaxPacket int
	Version   Version
	Terse     bool // it wants reason strings only in CONNACK and DISCONNECT
}

// Peer returns what c says about the packets that its sender takes.
func (c *Connect) Peer() Peer {
	return Peer{
		MaxPacket: int(min(c.Properties.Number(packets.PropMaximumPacketSize, MaxPacketSize), MaxPacketSize)),
		Version:   c.Version,
		Terse:     c.Properties.Number(packets.PropRequestProblemInfo, 1) == 0,
	}
}

// Connack returns the CONNACK that accepts a connection.
func (p Peer) Connack(sessionPresent bool, properties packets.Properties) []byte {
	packet := &packets.Packet{SessionPresent: sessionPresent && p.Version != V31, Properties: properties}
	packet.Mods.AllowResponseInfo = true
	return p.encode(packets.Connack, packet, packet.ConnackEncode)
}

// Refusal returns the CONNACK that refuses a connection, or nil if the peer's version has no code for it.
func (p Peer) Refusal(code byte, why string) []byte {
	if p.Version != V5 {
		code = returnCode(code)
		if code == 0 || p.Version == 0 {
			return nil
		}
	}
	packet := &packets.Packet{ReasonCode: code, Properties: reason(why)}
	return p.encode(packets.Connack, packet, packet.ConnackEncode)
}

// returnCode returns what MQTT 3 has for a reason code, or 0.
func returnCode(code byte) byte {
	switch code {
	case packets.ErrUnsupportedProtocolVersion.Code:
		return packets.Err3UnsupportedProtocolVersion.Code
	case packets.ErrClientIdentifierNotValid.Code:
		return packets.Err3ClientIdentifierNotValid.Code
	case packets.ErrServerUnavailable.Code, packets.ErrServerBusy.Code, packets.ErrQuotaExceeded.Code, packets.ErrUnspecifiedError.Code:
		return packets.Err3ServerUnavailable.Code
	case packets.ErrBadUsernameOrPassword.Code:
		return packets.ErrMalformedUsernameOrPassword.Code
	case packets.ErrNotAuthorized.Code:
		return packets.Err3NotAuthorized.Code
	}
	return 0
}

// Disconnect returns a DISCONNECT, or nil: before MQTT 5 a server sends none.
func (p Peer) Disconnect(code byte, why string) []byte {
	if p.Version != V5 {
		return nil
	}
	packet := &packets.Packet{ReasonCode: code, Properties: reason(why)}
	return p.encode(packets.Disconnect, packet, packet.DisconnectEncode)
}

// Suback returns a SUBACK.
func (p Peer) Suback(id uint16, codes []byte, why string) []byte {
	if p.Version != V5 {
		for i, code := range codes {
			codes[i] = min(code, packets.ErrUnspecifiedError.Code)
		}
	}
	packet := &packets.Packet{PacketID: id, ReasonCodes: codes, Properties: reason(why)}
	packet.Mods.DisallowProblemInfo = p.Terse
	return p.encode(packets.Suback, packet, packet.SubackEncode)
}

// Unsuback returns an UNSUBACK.
func (p Peer) Unsuback(id uint16, codes []byte) []byte {
	packet := &packets.Packet{PacketID: id, ReasonCodes: codes}
	return p.encode(packets.Unsuback, packet, packet.UnsubackEncode)
}

// Nack returns a PUBACK, PUBREC, PUBREL or PUBCOMP that reports a failure, as far as the version can.
func (p Peer) Nack(kind byte, id uint16, code byte, why string) []byte {
	ack := Ack(kind, id)
	if p.Version != V5 {
		return ack[:]
	}
	if why != "" && !p.Terse {
		properties := appendProperty(nil, packets.PropReasonString, reason(why).ReasonString)
		body := append(appendVarint([]byte{ack[2], ack[3], code}, len(properties)), properties...)
		if frame := append(appendVarint([]byte{ack[0]}, len(body)), body...); len(frame) <= p.MaxPacket {
			return frame
		}
	}
	return []byte{ack[0], 3, ack[2], ack[3], code}
}

// encode leaves out what is optional if the packet would be too large with it.
// Package packets would too, but it forgets to count the fixed header.
func (p Peer) encode(kind byte, packet *packets.Packet, encode func(*bytes.Buffer) error) []byte {
	packet.FixedHeader.Type, packet.ProtocolVersion = kind, byte(p.Version)
	var frame bytes.Buffer
	_ = encode(&frame) // the encoders of these packets cannot fail
	if frame.Len() > p.MaxPacket {
		packet.Properties.ReasonString, packet.Properties.ResponseInfo = "", ""
		frame.Reset()
		_ = encode(&frame)
	}
	return frame.Bytes()
}

// reason returns why as a short reason string that every client takes.
func reason(why string) packets.Properties {
	return packets.Properties{ReasonString: strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, why[:min(len(why), maxReasonBytes)])}
}
