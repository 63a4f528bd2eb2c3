package auth

import (
	"crypto"
	"crypto/hmac"
	"encoding/base64"
	"errors"
	"strings"
)

// RabbitMQPrefix begins a hash from RabbitMQ. Then come sha256 or sha512, a $, and the hash as RabbitMQ exports it.
const RabbitMQPrefix = "$rabbitmq$"

const rabbitMQSaltBytes = 4

// A rabbitMQHash is a salt, and the sum of that salt and the password.
type rabbitMQHash struct {
	algorithm crypto.Hash
	salt, sum []byte
}

func parseRabbitMQHash(text string) (verifier, error) {
	name, encoded, _ := strings.Cut(strings.TrimPrefix(text, RabbitMQPrefix), "$")
	algorithm, known := map[string]crypto.Hash{"sha256": crypto.SHA256, "sha512": crypto.SHA512}[name]
	data, err := base64.StdEncoding.DecodeString(encoded)
	if !known || err != nil || len(data) != rabbitMQSaltBytes+algorithm.Size() {
		return nil, errors.New("starts like a hash from RabbitMQ, but is not " + RabbitMQPrefix + "sha256$ or " + RabbitMQPrefix + "sha512$ and a whole hash of that kind")
	}
	return rabbitMQHash{algorithm, data[:rabbitMQSaltBytes], data[rabbitMQSaltBytes:]}, nil
}

func (h rabbitMQHash) matches(password string) bool {
	sum := h.algorithm.New()
	sum.Write(h.salt)
	sum.Write([]byte(password))
	return hmac.Equal(sum.Sum(nil), h.sum)
}
