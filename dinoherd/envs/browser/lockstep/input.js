// Applies actions to a game, as synthetic keyboard and mouse events.
(() => {
  const NO_INPUT = { keys: [], click: null };

  function hasKey(keys, { code }) {
    return keys.some((key) => key.code === code);
  }

  class SyntheticInput {
    heldKeys = [];
    heldClick = null; // the target and position of the mouse button while it is down

    constructor(game) {
      this.game = game;
    }

    /** Releases any other key. A key that is already down is sent again, like a keyboard's auto-repeat. */
    apply({ keys, click } = NO_INPUT) {
      for (const key of this.heldKeys) {
        if (!hasKey(keys, key)) this.dispatchKeyEvent("keyup", key, false);
      }
      for (const key of keys) this.dispatchKeyEvent("keydown", key, hasKey(this.heldKeys, key));
      this.heldKeys = keys;
      if (click) this.pressButton(click);
    }

    pressButton(fractions) {
      const { page, element } = this.game;
      const [clientX, clientY] = this.game.getClickPoint(fractions);
      // In a window that several games share, another game may be on top.
      const topElement = dinoherd.adapter.spawn ? null : page.document.elementFromPoint(clientX, clientY);
      this.heldClick = { target: topElement ?? element, clientX, clientY };
      for (const type of ["pointermove", "mousemove"]) this.dispatchMouseEvent(type, 0);
      for (const type of ["pointerdown", "mousedown"]) this.dispatchMouseEvent(type, 1);
    }

    /** Call it after each frame. The button is down for one frame, so that a game which polls it sees the click. */
    releaseButton() {
      if (!this.heldClick) return;
      for (const type of ["pointerup", "mouseup", "click"]) this.dispatchMouseEvent(type, 0);
      this.heldClick = null;
    }

    dispatchKeyEvent(type, key, repeat) {
      const { page, element, members } = this.game;
      const event = new page.KeyboardEvent(type, { ...key, repeat, bubbles: true, cancelable: true });
      // Without an element of its own, a game may listen on the body.
      this.dispatchEvent(event, members.element || members.canvas ? element : page.document.body);
    }

    dispatchMouseEvent(type, buttons) {
      const { page } = this.game;
      const { target, clientX, clientY } = this.heldClick;
      const EventClass = type.startsWith("mouse") ? page.MouseEvent : page.PointerEvent;
      const pointer = { pointerId: 1, pointerType: "mouse", isPrimary: true };
      const fields = { clientX, clientY, buttons, view: page, bubbles: true, cancelable: true, composed: true };
      this.dispatchEvent(new EventClass(type, { ...pointer, ...fields }), target);
    }

    dispatchEvent(event, target) {
      const { members } = this.game;
      if (members.receive) members.receive(event);
      else target.dispatchEvent(event);
    }
  }

  dinoherd.SyntheticInput = SyntheticInput;
})();
