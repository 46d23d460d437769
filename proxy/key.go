package proxy

import "encoding/binary"

// The first byte of a key says what it names.
const (
	simpleAnswer = iota
	extendedAnswer
	description
	absentAnswer
)

func appendField[T ~string | ~[]byte](dst []byte, field T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

// startKey appends what all keys of a call share: who asks, and the statement without its values.
func (c *call) startKey(dst []byte, kind byte) []byte {
	dst = append(append(dst, kind), c.state.key[:]...)
	dst = appendField(dst, c.args.Text.Shape)
	if c.statement == nil {
		return append(dst, 0)
	}
	return appendField(dst, c.statement.types)
}

// startAnswerKey adds what else shapes an answer, apart from values and formats.
func (c *call) startAnswerKey(dst []byte, kind byte) []byte {
	dst = append(c.startKey(dst, kind), flag(c.describing, 1)|flag(c.policy.AllowClock, 2))
	dst = binary.AppendUvarint(dst, uint64(c.limit))
	for _, name := range c.plan.Settings {
		if value := c.state.values[name]; value != nil {
			dst = appendField(append(dst, 1), *value)
		} else {
			dst = append(dst, 0)
		}
	}
	return dst
}

// answerKey names the call's result. It is good until the next key is made.
func (c *call) answerKey() []byte {
	kind := byte(extendedAnswer)
	if c.statement == nil {
		kind = simpleAnswer
	}
	c.key = append(appendField(c.startAnswerKey(c.key[:0], kind), c.args.Text.Values), c.arguments...)
	return c.key
}

// descriptionKey names what Describe says of the call's statement.
func (c *call) descriptionKey() []byte {
	c.key = append(c.startKey(c.key[:0], description), c.args.Text.Values...)
	return c.key
}
