// A serial terminal's screen: the part of a VT220 that firmware, a shell and an editor use. Colours are left out.

const [ROWS, COLUMNS, HISTORY, LONGEST_SEQUENCE] = [24, 80, 1000, 256];
const SEQUENCE = /^\x1b(?:\[([?>!=]?)([\d;:]*)[ -/]*([@-~])|[\]P^_X][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]+[0-~]|([0-OQ-WYZ\\`-~]))/;
const UNFINISHED = /^\x1b(?:\[[?>!=]?[\d;:]*[ -/]*|[\]P^_X][^\x07\x1b]*\x1b?|[ -/]*)$/;
const blank = (length = COLUMNS) => Array.from({ length }, () => [" ", false]);
const between = (least, number, most) => Math.max(least, Math.min(number, most));

export class Screen {
  // `answer` sends the guest what it has asked of the terminal.
  constructor(answer) {
    Object.assign(this, { answer, history: [], rest: "" });
    this.reset();
  }

  reset() {
    Object.assign(this, { x: 0, y: 0, top: 0, bottom: ROWS - 1, inverse: false, saved: [0, 0], applicationKeys: false });
    this.lines = Array.from({ length: ROWS }, () => blank());
  }

  write(text) {
    text = this.rest + text;
    this.rest = "";
    for (let at = 0; at < text.length; ) {
      const character = String.fromCodePoint(text.codePointAt(at));
      const ahead = character === "\x1b" ? text.slice(at, at + LONGEST_SEQUENCE) : "";
      const found = SEQUENCE.exec(ahead);
      if (found?.[3]) this.control(found[1], found[2].split(";").map((each) => parseInt(each) || 0), found[3]);
      else if (found?.[4]) this.escape(found[4]);
      else if (ahead.length < LONGEST_SEQUENCE && UNFINISHED.test(ahead)) return void (this.rest = ahead);
      else if (!found) this.put(character);
      at += found?.[0].length ?? character.length;
    }
  }

  put(character) {
    if (character === "\r") this.x = 0;
    else if ("\n\v\f".includes(character)) this.feed();
    else if (character === "\b") this.move(Math.min(this.x, COLUMNS - 1) - 1, this.y);
    else if (character === "\t") this.move((this.x | 7) + 1, this.y);
    else if (!/\p{C}/u.test(character)) {
      if (this.x === COLUMNS) this.escape("E");
      this.lines[this.y][this.x++] = [character, this.inverse];
    }
  }

  move(x, y) {
    [this.x, this.y] = [between(0, x, COLUMNS - 1), between(0, y, ROWS - 1)];
  }

  feed() {
    if (this.y !== this.bottom) return void (this.y = Math.min(this.y + 1, ROWS - 1));
    if (!this.top) this.history.push(this.lines[0].map(([character]) => character).join("").trimEnd());
    if (this.history.length > HISTORY) this.history.shift();
    this.scroll(this.top, 1);
  }

  // Upwards, or downwards for a count below zero.
  scroll(from, count) {
    for (let left = Math.min(Math.abs(count), ROWS); left && from <= this.bottom; left--) {
      this.lines.splice(count > 0 ? from : this.bottom, 1);
      this.lines.splice(count > 0 ? this.bottom : from, 0, blank());
    }
  }

  escape(final) {
    if (final === "7") this.saved = [this.x, this.y];
    else if (final === "8") this.move(...this.saved);
    else if (final === "c") this.reset();
    else if (final === "M") this.y === this.top ? this.scroll(this.top, -1) : this.move(this.x, this.y - 1);
    else if (final === "D") this.feed();
    else if (final === "E") for (const each of "\r\n") this.put(each);
  }

  control(mark, numbers, final) {
    const [first, second] = numbers;
    const count = between(1, first, 1000);
    const { x, y } = this;
    const line = this.lines[y];
    const erase = (from, to) => line.splice(from, to - from, ...blank(to - from));
    if (mark) return void (mark === "?" && numbers.includes(1) && (this.applicationKeys = final === "h"));
    const actions = {
      A: () => this.move(x, y - count),
      B: () => this.move(x, y + count),
      C: () => this.move(x + count, y),
      D: () => this.move(x - count, y),
      G: () => this.move(count - 1, y),
      d: () => this.move(x, count - 1),
      H: () => this.move((second || 1) - 1, count - 1),
      f: () => actions.H(),
      K: () => erase(first ? 0 : x, first === 1 ? Math.min(x + 1, COLUMNS) : COLUMNS),
      J: () => {
        if (first > 2) return;
        actions.K();
        this.lines = this.lines.map((each, row) => ((row < y && first) || (row > y && first !== 1) ? blank() : each));
      },
      X: () => erase(x, Math.min(x + count, COLUMNS)),
      P: () => line.push(...blank(line.splice(x, count).length)),
      "@": () => line.splice(x, 0, ...blank(count)) && line.splice(COLUMNS),
      L: () => this.scroll(y, -count),
      M: () => this.scroll(y, count),
      S: () => this.scroll(this.top, count),
      T: () => this.scroll(this.top, -count),
      r: () => {
        this.bottom = between(1, second || ROWS, ROWS) - 1;
        this.top = Math.min(count - 1, this.bottom);
        this.move(0, 0);
      },
      m: () => {
        // What follows 38 or 48 is a colour's number.
        for (const each of numbers) {
          if (each === 38 || each === 48) break;
          this.inverse = { 0: false, 7: true, 27: false }[each] ?? this.inverse;
        }
      },
      n: () => first === 6 && this.answer(`\x1b[${y + 1};${Math.min(x + 1, COLUMNS)}R`),
    };
    actions[final]?.();
  }

  // Pieces of text, each with whether it is drawn inverted. The cursor is.
  pieces() {
    const pieces = [[this.history.map((line) => `${line}\n`).join(""), false]];
    this.lines.forEach((line, y) => {
      for (const [x, [character, inverse]] of [...line, ["\n", false]].entries()) {
        const drawn = inverse !== (y === this.y && x === Math.min(this.x, COLUMNS - 1));
        if (pieces.at(-1)[1] === drawn) pieces.at(-1)[0] += character;
        else pieces.push([character, drawn]);
      }
    });
    return pieces;
  }
}
