package auth

import (
	"crypto"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/crypto/bcrypt"
)

// mostBcryptCost takes about five seconds. A higher one would hold up every other login.
const mostBcryptCost = 16

var errNoHash = errors.New("is not a hash from the passwd command, from mosquitto_passwd or from bcrypt; for a plain password use the key password")

// A verifier is a password hash of any kind.
type verifier interface {
	matches(password string) bool
}

// mostQuickIterations covers what mosquitto_passwd uses, which takes less time than a TLS handshake.
const mostQuickIterations = 1000

// isQuick reports whether a hash, which may be nil, costs too little to wait for a turn.
func isQuick(hash verifier) bool {
	switch h := hash.(type) {
	case mosquittoHash:
		return h.iterations <= mostQuickIterations
	case rabbitMQHash:
		return true
	}
	return false
}

// CheckHash reports whether text is a hash that password_hash takes. The error does not repeat it.
func CheckHash(text string) error {
	_, err := parseHash(text)
	return err
}

func parseHash(text string) (verifier, error) {
	switch text = strings.TrimSpace(text); {
	case strings.HasPrefix(text, "$6$"), strings.HasPrefix(text, "$7$"):
		return parseMosquittoHash(text)
	case strings.HasPrefix(text, RabbitMQPrefix):
		return parseRabbitMQHash(text)
	case strings.HasPrefix(text, "$2"):
		return parseBcryptHash(text)
	default:
		return parseSCRAMHash(text)
	}
}

// A mosquittoHash is $6$SALT$SUM, where SUM is SHA-512 of the password and then the
// salt, or $7$ITERATIONS$SALT$SUM, where it is PBKDF2 with SHA-512. Both are in base64.
type mosquittoHash struct {
	iterations int // zero for $6$
	salt, sum  []byte
}

var mosquittoForm = regexp.MustCompile(`^\$(?:6|7\$([1-9]\d{0,6}))\$([^$]+)\$([^$]+)$`)

func parseMosquittoHash(text string) (verifier, error) {
	if parts := mosquittoForm.FindStringSubmatch(text); parts != nil {
		count, _ := strconv.Atoi(parts[1]) // zero if there is none
		salt, saltErr := base64.StdEncoding.DecodeString(parts[2])
		sum, sumErr := base64.StdEncoding.DecodeString(parts[3])
		if saltErr == nil && sumErr == nil && len(sum) == sha512.Size {
			return mosquittoHash{count, salt, sum}, nil
		}
	}
	return nil, errors.New("starts like a hash from mosquitto_passwd, but is cut short or of another kind, such as those of /etc/shadow")
}

func (h mosquittoHash) matches(password string) bool {
	if h.iterations == 0 {
		sum := sha512.Sum512(append([]byte(password), h.salt...))
		return hmac.Equal(sum[:], h.sum)
	}
	sum, err := pbkdf2.Key(sha512.New, password, h.salt, h.iterations, sha512.Size)
	return err == nil && hmac.Equal(sum, h.sum)
}

type bcryptHash []byte

var bcryptForm = regexp.MustCompile(`^\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}$`)

func parseBcryptHash(text string) (verifier, error) {
	switch cost, err := bcrypt.Cost([]byte(text)); {
	case err != nil || !bcryptForm.MatchString(text):
		return nil, errors.New("starts like a bcrypt hash, but is not one of 60 characters that starts with $2a$, $2b$ or $2y$")
	case cost > mostBcryptCost:
		return nil, fmt.Errorf("has a bcrypt cost of %d, and the most is %d", cost, mostBcryptCost)
	}
	return bcryptHash(text), nil
}

func (h bcryptHash) matches(password string) bool {
	return bcrypt.CompareHashAndPassword(h, []byte(password)) == nil
}

// secret keys the fingerprints and the decoys. It never leaves the process.
var secret = []byte(rand.Text())

// A fingerprint tells some texts again at little cost, and does not give them away.
type fingerprint [sha256.Size]byte

func fingerprintOf(texts ...string) fingerprint {
	return fingerprint(sign(crypto.SHA256, secret, fmt.Sprintf("fingerprint %q", texts)))
}

// PasswordKind returns plain, scram, mosquitto, rabbitmq, bcrypt or none.
func (u *User) PasswordKind() string {
	switch h, _ := parseHash(u.PasswordHash); h.(type) { // it was checked when the user was read
	case *scramHash:
		return hashScheme
	case mosquittoHash:
		return "mosquitto"
	case rabbitMQHash:
		return "rabbitmq"
	case bcryptHash:
		return "bcrypt"
	}
	if u.Password != "" {
		return "plain"
	}
	return "none"
}
