// What has been chosen for one row, until all of it is saved at once.

import { about, hasQuestions } from "./api.js";

const LAST = about.questions.length - 1;

function byQuestion(label) {
  if (label === null || about.is_multi_label) return new Map();
  return new Map(hasQuestions ? Object.entries(label) : [["", label]]);
}

export class Draft {
  isTouched = false;

  constructor(card) {
    this.card = card;
    this.isLookup = card.kind === "lookup";
    this.ticks = new Set(about.is_multi_label ? card.label : []);
    // A look-up overrules everyone, so it sends only the answers that are given now.
    this.answers = byQuestion(this.isLookup ? null : card.label);
    const isOpen = ({ name }) => (this.isLookup ? card.disputed.includes(name) : !card.is_done && !this.answers.has(name));
    this.turn = Math.max(0, about.questions.findIndex(isOpen));
  }

  get question() {
    return about.questions[this.turn];
  }

  get label() {
    if (about.is_multi_label) return this.question.classes.filter((name) => this.ticks.has(name));
    if (this.answers.size === 0) return null;
    return hasQuestions ? Object.fromEntries(this.answers) : this.answers.get("");
  }

  // The answer that the question has so far, if any.
  get chosen() {
    const { name } = this.question;
    return this.answers.get(name) ?? (this.isLookup ? byQuestion(this.card.label).get(name) : undefined);
  }

  // In a look-up, the classes that the reviewers or the job have given.
  get likely() {
    const labels = [...this.card.opinions.map(({ label }) => label), this.card.decided];
    const names = labels.flatMap((label) => (about.is_multi_label ? label : byQuestion(label).get(this.question.name)));
    return names.filter((name) => this.question.classes.includes(name));
  }

  get canTakeBack() {
    return this.ticks.size > 0 || (this.turn > 0 && this.isTouched);
  }

  // Return to the moment before `label` was saved.
  reopen(label) {
    this.ticks = new Set(about.is_multi_label ? label : []);
    this.answers = byQuestion(label);
    this.turn = LAST;
    this.answers.delete(this.question.name);
    this.isTouched = true;
  }

  tick(name) {
    if (!this.ticks.delete(name)) this.ticks.add(name);
    this.isTouched = true;
  }

  // Null withdraws the answer. Return whether another question follows.
  answer(name) {
    if (name === null) this.answers.delete(this.question.name);
    else this.answers.set(this.question.name, name);
    this.isTouched = true;
    // While a disagreement is being settled, the other questions need no answer.
    const { disputed } = this.card;
    const next = about.questions.findIndex((each, k) => k > this.turn && (!disputed.length || disputed.includes(each.name)));
    if (next >= 0) this.turn = next;
    return next >= 0;
  }

  takeBack() {
    if (about.is_multi_label) return this.tick([...this.ticks].at(-1));
    this.turn -= 1;
    this.answers.delete(this.question.name);
  }
}
