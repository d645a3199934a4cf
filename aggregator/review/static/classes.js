// Which key gives each class, and which classes a search finds.

const MOST_KEYS = 10;
const NUMBER = /(?:^|[\s(])([-+]?\d*[.,]?\d+)/;

// Return the number in a name such as "-2", "0.5", "1 star" or "grade 3", or else null.
function numberIn(name) {
  const found = name.normalize("NFKC").replace(/[−–]/g, "-").match(NUMBER);
  return found && Number(found[1].replace(",", "."));
}

// Return each class's key, or null if the classes must be typed. "-2" stands for the minus key and then 2.
export function keysOf(classes) {
  if (classes.length > MOST_KEYS) return null;
  const letters = classes.map((name) => name.toLowerCase());
  if (new Set(letters.filter((key) => key.length === 1)).size === classes.length) return letters;
  const places = classes.map((_, k) => String((k + 1) % 10));
  const numbers = classes.map(numberIn);
  const known = numbers.filter((number) => number !== null);
  // One name such as "Windows 10" does not make a scale.
  if (new Set(known).size < 2 && !classes.some((name) => /^[-+−]?[\d.,]+$/.test(name))) return places;
  const taken = new Set(known.map(String));
  if (taken.size < known.length || [...taken].some((key) => !/^-?\d$/.test(key))) return null;
  return numbers.map((number, k) => {
    if (number !== null) return String(number);
    const key = [places[k], ..."0987654321"].find((digit) => !taken.has(digit) && !taken.has(`-${digit}`));
    taken.add(key);
    return key;
  });
}

const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

function wordsIn(text) {
  return plain(text.replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2")).split(/[\s_\-−./,:;()?]+/).filter(Boolean);
}

// Return the classes that have every typed word, the best first, and whether Enter may take the first.
export function search(typed, { classes, descriptions }) {
  const wanted = wordsIn(typed);
  const number = numberIn(typed);
  const isOtherNumber = (name) => number !== null && ![null, number].includes(numberIn(name));
  const startAll = (words) => wanted.every((part) => words.some((word) => word.startsWith(part)));

  function rankOf(name) {
    const words = wordsIn(name);
    return [
      name === typed.trim(),
      number !== null && numberIn(name) === number && /^[-+−\d.,\s]+$/.test(typed),
      words.length === wanted.length && wanted.every((part) => words.includes(part)),
      startAll(words),
      wanted.every((part) => words.join("").includes(part)),
      startAll([...words, ...wordsIn(descriptionOf(name, { descriptions }))]),
    ].indexOf(true);
  }

  const matches = classes.map((name) => ({ name, rank: rankOf(name) })).filter(({ rank }) => rank >= 0);
  const order = (a, b) => isOtherNumber(a.name) - isOtherNumber(b.name) || a.rank - b.rank || a.name.length - b.name.length;
  const names = matches.sort(order).map(({ name }) => name);
  const isClear = names.length > 0 && (wanted.length > 0 || matches[0].rank === 0) && !isOtherNumber(names[0]);
  return { names, isClear };
}

// A class may have the name of something that every object has, such as "constructor".
export const descriptionOf = (name, { descriptions }) => (Object.hasOwn(descriptions, name) ? descriptions[name] : "");
